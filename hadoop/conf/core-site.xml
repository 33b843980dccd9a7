<?xml version="1.0"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name>fs.defaultFS</name><value>hdfs://localhost:8020</value></property>
  <property><name>hadoop.tmp.dir</name><value>${env.HADOOP_CONF_DIR}/../data</value></property>

  <!-- Only containers set HADOOP_WEB_HOST: a published port can't reach their loopback. -->
  <property><name>single-node.web-host</name><value>${env.HADOOP_WEB_HOST:-127.0.0.1}</value></property>

  <xi:include href="overlay.xml"/>
</configuration>
