<?xml version="1.0"?>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name>mapreduce.framework.name</name><value>yarn</value></property>
  <property><name>mapreduce.application.classpath</name><value>$HADOOP_CONF_DIR</value></property>

  <!-- The default directory would belong to whoever ran the first job, and shut other users out. -->
  <property><name>yarn.app.mapreduce.am.staging-dir</name><value>/user</value></property>

  <!-- Empty, so that clients don't wait for a history server. -->
  <property><name>mapreduce.jobhistory.address</name><value>${env.HADOOP_HISTORY_ADDRESS:-}</value></property>

  <!-- Hadoop's jars come first, or the JVM would refuse the shared class archive. -->
  <property>
    <name>single-node.jvm</name>
    <value>@$HADOOP_CONF_DIR/jvm.options -cp $HADOOP_HOME/lib/*:$CLASSPATH</value>
  </property>
  <property><name>mapreduce.admin.map.child.java.opts</name><value>${single-node.jvm}</value></property>
  <property><name>mapreduce.admin.reduce.child.java.opts</name><value>${single-node.jvm}</value></property>
  <property>
    <name>yarn.app.mapreduce.am.admin-command-opts</name>
    <value>${single-node.jvm} -javaagent:$HADOOP_HOME/agent.jar=loopback</value>
  </property>

  <!-- A job of one map and at most one reduce runs inside its application master, if the tasks fit there. -->
  <property><name>mapreduce.job.ubertask.enable</name><value>true</value></property>
  <property><name>mapreduce.job.ubertask.maxmaps</name><value>1</value></property>
  <property><name>mapreduce.job.maps</name><value>1</value></property>
  <property><name>yarn.app.mapreduce.am.resource.mb</name><value>4096</value></property>

  <!-- nbayes runs a thread for each of a container's cores. -->
  <property><name>mapreduce.map.cpu.vcores</name><value>2</value></property>
  <property><name>yarn.app.mapreduce.am.resource.cpu-vcores</name><value>2</value></property>

  <!-- All tasks share one machine's cores, so more of them, or a second attempt, finish no sooner. -->
  <property><name>mapreduce.job.running.map.limit</name><value>4</value></property>
  <property><name>mapreduce.job.running.reduce.limit</name><value>2</value></property>
  <property><name>mapreduce.map.speculative</name><value>false</value></property>
  <property><name>mapreduce.reduce.speculative</name><value>false</value></property>
  <property><name>mapreduce.client.submit.file.replication</name><value>1</value></property>

  <!-- The defaults suit thousands of nodes. -->
  <property><name>yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms</name><value>100</value></property>
  <property><name>mapreduce.client.progressmonitor.pollinterval</name><value>100</value></property>
  <property><name>mapreduce.client.completion.pollinterval</name><value>100</value></property>

  <xi:include href="overlay.xml"/>
</configuration>
