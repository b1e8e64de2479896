<?xml version="1.0" encoding="UTF-8"?>
<mule xmlns="http://www.mulesoft.org/schema/mule/core"
      xmlns:db="http://www.mulesoft.org/schema/mule/db"
      xmlns:email="http://www.mulesoft.org/schema/mule/email"
      xmlns:http="http://www.mulesoft.org/schema/mule/http"
      xmlns:sftp="http://www.mulesoft.org/schema/mule/sftp">

  <configuration-properties file="bank.properties"/>

  <sftp:config name="landing">
    <sftp:connection host="${landing.host}" port="${landing.port}" username="${landing.user}"
                     identityFile="${landing.identity}" knownHostsFile="${landing.hosts}" workingDir="${landing.folder}"/>
  </sftp:config>

  <http:request-config name="customers">
    <http:request-connection protocol="${customers.protocol}" host="${customers.host}" port="${customers.port}"/>
  </http:request-config>

  <db:config name="warehouse">
    <db:generic-connection url="${warehouse.url}" user="${warehouse.user}" password="${warehouse.password}"
                           driverClassName="org.postgresql.Driver"/>
  </db:config>

  <email:smtp-config name="mail">
    <email:smtp-connection host="${smtp.host}" port="${smtp.port}"/>
  </email:smtp-config>
</mule>
