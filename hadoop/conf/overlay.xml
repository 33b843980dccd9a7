<?xml version="1.0"?>
<!-- Every *-site.xml ends by including this file. A variant of the cluster replaces it. -->
<configuration/>
