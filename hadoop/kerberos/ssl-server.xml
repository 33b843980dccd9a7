<?xml version="1.0"?>
<configuration>
  <property><name>ssl.server.keystore.location</name><value>${env.HADOOP_CONF_DIR}/localhost.p12</value></property>
  <property><name>ssl.server.keystore.type</name><value>pkcs12</value></property>

  <!-- The key is made anew at every start, and guarded by its directory's mode. -->
  <property><name>ssl.server.keystore.password</name><value>throw-away</value></property>
  <property><name>ssl.server.keystore.keypassword</name><value>throw-away</value></property>
</configuration>
