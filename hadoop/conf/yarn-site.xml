<?xml version="1.0"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name>yarn.resourcemanager.hostname</name><value>localhost</value></property>
  <property><name>yarn.resourcemanager.webapp.address</name><value>${single-node.web-host}:8088</value></property>
  <property><name>yarn.nodemanager.hostname</name><value>localhost</value></property>
  <property><name>yarn.nodemanager.address</name><value>localhost:8041</value></property>
  <property><name>yarn.nodemanager.aux-services</name><value>mapreduce_shuffle</value></property>
  <property><name>yarn.nodemanager.log-dirs</name><value>${env.HADOOP_CONF_DIR}/../logs/containers</value></property>
  <property><name>yarn.application.classpath</name><value>$HADOOP_CONF_DIR,$HADOOP_HOME/lib/*</value></property>

  <!-- Tasks get the NodeManager's PATH, and so the python3 that has nbayes. -->
  <property><name>yarn.nodemanager.force.path</name><value>${env.PATH}</value></property>

  <!-- `cluster down` finds containers and their children by SINGLE_NODE_CLUSTER. -->
  <property>
    <name>yarn.nodemanager.env-whitelist</name>
    <value>JAVA_HOME,HADOOP_HOME,HADOOP_CONF_DIR,LANG,TZ,SINGLE_NODE_CLUSTER</value>
  </property>

  <!-- Book-keeping, not a claim on memory: a finished application master keeps its share for 5 s more. -->
  <property><name>yarn.nodemanager.resource.memory-mb</name><value>32768</value></property>
  <property><name>yarn.scheduler.minimum-allocation-mb</name><value>128</value></property>
  <property><name>yarn.scheduler.maximum-allocation-mb</name><value>8192</value></property>
  <property><name>yarn.nodemanager.vmem-check-enabled</name><value>false</value></property>

  <!-- A workstation's disk is often more than 90% full. -->
  <property>
    <name>yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage</name>
    <value>100</value>
  </property>
  <property><name>yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb</name><value>256</value></property>

  <!-- The defaults suit thousands of nodes. -->
  <property><name>yarn.resourcemanager.nodemanagers.heartbeat-interval-ms</name><value>100</value></property>
  <property><name>yarn.client.application-client-protocol.poll-interval-ms</name><value>50</value></property>

  <!-- A stopped cluster is an error after seconds, not after 15 minutes. -->
  <property><name>yarn.resourcemanager.connect.max-wait.ms</name><value>2000</value></property>
  <property><name>yarn.resourcemanager.connect.retry-interval.ms</name><value>1000</value></property>

  <xi:include href="overlay.xml"/>
</configuration>
