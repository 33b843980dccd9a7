<?xml version="1.0"?>
<!-- What a cluster with Kerberos and TLS sets on top of conf/. -->
<configuration>
  <property><name>hadoop.security.authentication</name><value>kerberos</value></property>
  <property><name>single-node.keytab</name><value>${env.HADOOP_CONF_DIR}/hadoop.keytab</value></property>
  <property><name>single-node.principal</name><value>hadoop/localhost@NBAYES.TEST</value></property>
  <property><name>dfs.namenode.kerberos.principal</name><value>${single-node.principal}</value></property>
  <property><name>dfs.namenode.keytab.file</name><value>${single-node.keytab}</value></property>
  <property><name>dfs.datanode.kerberos.principal</name><value>${single-node.principal}</value></property>
  <property><name>dfs.datanode.keytab.file</name><value>${single-node.keytab}</value></property>
  <property><name>yarn.resourcemanager.principal</name><value>${single-node.principal}</value></property>
  <property><name>yarn.resourcemanager.keytab</name><value>${single-node.keytab}</value></property>
  <property><name>yarn.nodemanager.principal</name><value>${single-node.principal}</value></property>
  <property><name>yarn.nodemanager.keytab</name><value>${single-node.keytab}</value></property>

  <!-- SPNEGO on WebHDFS and the web pages. -->
  <property><name>hadoop.http.authentication.type</name><value>kerberos</value></property>
  <property>
    <name>hadoop.http.authentication.kerberos.principal</name>
    <value>HTTP/localhost@NBAYES.TEST</value>
  </property>
  <property><name>hadoop.http.authentication.kerberos.keytab</name><value>${single-node.keytab}</value></property>
  <property>
    <name>hadoop.http.authentication.signature.secret.file</name>
    <value>${env.HADOOP_CONF_DIR}/secret</value>
  </property>
  <property><name>dfs.web.authentication.kerberos.principal</name><value>HTTP/localhost@NBAYES.TEST</value></property>

  <!-- A secure DataNode that isn't root must use SASL and TLS. -->
  <property><name>dfs.block.access.token.enable</name><value>true</value></property>
  <property><name>dfs.data.transfer.protection</name><value>authentication</value></property>
  <property><name>dfs.http.policy</name><value>HTTPS_ONLY</value></property>
  <property><name>dfs.namenode.https-address</name><value>localhost:9871</value></property>
  <property><name>dfs.datanode.https.address</name><value>127.0.0.1:9865</value></property>

  <!-- Nodes trust the cluster's certificate, but tasks don't see the user's ticket. -->
  <property>
    <name>yarn.nodemanager.admin-env</name>
    <value>REQUESTS_CA_BUNDLE=${env.HADOOP_CONF_DIR}/localhost.pem</value>
  </property>
</configuration>
