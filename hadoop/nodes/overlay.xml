<?xml version="1.0"?>
<!-- What a cluster of several nodes sets on top of conf/. -->
<configuration>
  <!-- Each daemon is told which it is: by a system property, or by NODE, which tasks inherit too. -->
  <property><name>node</name><value>${env.NODE:-1}</value></property>
  <property><name>data</name><value>${env.HADOOP_CONF_DIR}/../data</value></property>

  <!-- Two NameNodes, which share their edits through three JournalNodes. Port 1N… is the Nth one's. -->
  <property><name>fs.defaultFS</name><value>hdfs://several</value></property>
  <property><name>dfs.nameservices</name><value>several</value></property>
  <property><name>dfs.ha.namenodes.several</name><value>first,second</value></property>
  <property><name>dfs.namenode.rpc-address.several.first</name><value>localhost:11020</value></property>
  <property><name>dfs.namenode.rpc-address.several.second</name><value>localhost:12020</value></property>
  <property><name>dfs.namenode.http-address.several.first</name><value>localhost:11870</value></property>
  <property><name>dfs.namenode.http-address.several.second</name><value>localhost:12870</value></property>
  <property><name>dfs.namenode.state.context.enabled</name><value>true</value></property>
  <property><name>dfs.namenode.safemode.threshold-pct</name><value>0</value></property>
  <property><name>dfs.ha.namenode.id</name><value>${namenode.id.${namenode}}</value></property>
  <property><name>namenode.id.1</name><value>first</value></property>
  <property><name>namenode.id.2</name><value>second</value></property>
  <property><name>dfs.namenode.name.dir</name><value>file://${data}/name${namenode}</value></property>
  <property>
    <name>dfs.namenode.shared.edits.dir</name>
    <value>qjournal://localhost:11485;localhost:12485;localhost:13485/several</value>
  </property>
  <property>
    <name>dfs.client.failover.proxy.provider.several</name>
    <value>org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider</value>
  </property>
  <property><name>dfs.journalnode.rpc-address</name><value>127.0.0.1:1${journalnode}485</value></property>
  <property><name>dfs.journalnode.http-address</name><value>127.0.0.1:1${journalnode}480</value></property>
  <property><name>dfs.journalnode.edits.dir</name><value>${data}/journal${journalnode}</value></property>

  <!-- Three DataNodes, at 127.0.0.N. Two replicas leave a spare for a write that loses one. -->
  <property><name>dfs.datanode.hostname</name><value>127.0.0.${node}</value></property>
  <property><name>dfs.datanode.address</name><value>127.0.0.${node}:1${node}866</value></property>
  <property><name>dfs.datanode.ipc.address</name><value>127.0.0.${node}:1${node}867</value></property>
  <property><name>dfs.datanode.http.address</name><value>127.0.0.${node}:1${node}864</value></property>
  <property><name>dfs.datanode.data.dir</name><value>file://${data}/blocks${node}</value></property>
  <property><name>dfs.namenode.datanode.registration.ip-hostname-check</name><value>false</value></property>
  <property><name>dfs.replication</name><value>2</value></property>
  <property><name>mapreduce.client.submit.file.replication</name><value>2</value></property>

  <!-- Three NodeManagers, which check virtual memory. Hadoop 3.4 does so only if it expects no cgroups to. -->
  <property><name>yarn.nodemanager.address</name><value>localhost:1${node}041</value></property>
  <property><name>yarn.nodemanager.localizer.address</name><value>localhost:1${node}040</value></property>
  <property><name>yarn.nodemanager.webapp.address</name><value>localhost:1${node}042</value></property>
  <property><name>mapreduce.shuffle.port</name><value>1${node}562</value></property>
  <property><name>yarn.nodemanager.local-dirs</name><value>${data}/tasks${node}</value></property>
  <property><name>yarn.nodemanager.log-dirs</name><value>${data}/../logs/containers${node}</value></property>
  <property>
    <name>yarn.nodemanager.env-whitelist</name>
    <value>JAVA_HOME,HADOOP_HOME,HADOOP_CONF_DIR,LANG,TZ,SINGLE_NODE_CLUSTER,NODE</value>
  </property>
  <property><name>yarn.nodemanager.resource.memory-mb</name><value>6144</value></property>
  <property><name>yarn.scheduler.maximum-allocation-mb</name><value>6144</value></property>
  <property><name>yarn.nodemanager.vmem-check-enabled</name><value>true</value></property>
  <property><name>yarn.nodemanager.resource.memory.enforced</name><value>false</value></property>
  <property><name>yarn.nodemanager.resource-monitor.interval-ms</name><value>500</value></property>
  <property>
    <name>yarn.scheduler.capacity.per-node-heartbeat.multiple-assignments-enabled</name>
    <value>false</value>
  </property>
  <property><name>yarn.app.mapreduce.am.resource.mb</name><value>1536</value></property>
  <property><name>yarn.app.mapreduce.am.command-opts</name><value>-Xmx256m</value></property>
  <property><name>mapreduce.map.memory.mb</name><value>1536</value></property>
  <property><name>mapreduce.reduce.memory.mb</name><value>1536</value></property>
  <property><name>mapreduce.job.heap.memory-mb.ratio</name><value>0.2</value></property>
  <property><name>mapreduce.job.ubertask.enable</name><value>false</value></property>

  <!-- A lost machine is noticed after seconds, not after ten minutes. -->
  <property><name>yarn.nm.liveness-monitor.expiry-interval-ms</name><value>15000</value></property>
  <property><name>yarn.client.nodemanager-connect.max-wait-ms</name><value>3000</value></property>
  <property><name>yarn.client.nodemanager-connect.retry-interval-ms</name><value>1000</value></property>
  <property><name>ipc.client.connect.max.retries</name><value>2</value></property>

  <!-- HttpFS and the router act for their users. -->
  <property><name>hadoop.proxyuser.@USER@.hosts</name><value>127.0.0.0/24</value></property>
  <property><name>hadoop.proxyuser.@USER@.groups</name><value>*</value></property>
  <property><name>httpfs.http.hostname</name><value>127.0.0.1</value></property>
  <property><name>dfs.federation.router.rpc-address</name><value>127.0.0.1:8888</value></property>
  <property><name>dfs.federation.router.http-address</name><value>127.0.0.1:50071</value></property>
  <property><name>dfs.federation.router.admin.enable</name><value>false</value></property>
  <property><name>dfs.federation.router.default.nameserviceId</name><value>several</value></property>
  <property><name>dfs.federation.router.monitor.namenode</name><value>several.first,several.second</value></property>
  <property><name>dfs.federation.router.monitor.localnamenode.enable</name><value>false</value></property>
  <property>
    <name>dfs.federation.router.store.driver.class</name>
    <value>org.apache.hadoop.hdfs.server.federation.store.driver.impl.StateStoreFileImpl</value>
  </property>
  <property><name>dfs.federation.router.store.driver.file.directory</name><value>${data}/router</value></property>
  <property><name>dfs.federation.router.safemode.enable</name><value>false</value></property>
  <property><name>dfs.federation.router.cache.ttl</name><value>2s</value></property>

  <!-- The keys of encryption zones. -->
  <property>
    <name>hadoop.security.key.provider.path</name>
    <value>jceks://file${env.HADOOP_CONF_DIR}/keys.jceks</value>
  </property>
</configuration>
