<?xml version="1.0" encoding="UTF-8"?>
<mule xmlns="http://www.mulesoft.org/schema/mule/core"
      xmlns:batch="http://www.mulesoft.org/schema/mule/batch"
      xmlns:context="http://www.springframework.org/schema/context"
      xmlns:data-mapper="http://www.mulesoft.org/schema/mule/ee/data-mapper"
      xmlns:file="http://www.mulesoft.org/schema/mule/file"
      xmlns:sfdc="http://www.mulesoft.org/schema/mule/sfdc">

  <context:property-placeholder location="contacts.properties"/>
  <sfdc:config name="org" url="${org.url}" username="${org.username}" password="${org.password}" securityToken="${org.token}"/>
  <data-mapper:config name="mailing-list" transformationGraphPath="mailing-list.grf"/>

  <batch:job name="changed-contacts" max-failed-records="-1">
    <batch:input>
      <poll>
        <fixed-frequency-scheduler frequency="15" timeUnit="MINUTES"/>
        <watermark variable="since" default-expression="2000-01-01T00:00:00.000Z"
                   selector="MAX" selector-expression="#[payload.LastModifiedDate]"/>
        <sfdc:query config-ref="org"
                    query="SELECT Id, FirstName, LastName, Email, LastModifiedDate FROM Contact
                           WHERE LastModifiedDate &gt;= #[flowVars.since] ORDER BY LastModifiedDate"/>
      </poll>
    </batch:input>

    <batch:process-records>
      <batch:step name="export" accept-expression="#[payload.Email != empty]">
        <batch:commit streaming="true">
          <data-mapper:transform config-ref="mailing-list" stream="true"/>
          <file:outbound-endpoint path="${export.folder}" outputPattern="#[flowVars.batchJobInstanceId].csv"/>
        </batch:commit>
      </batch:step>
    </batch:process-records>

    <batch:on-complete>
      <logger message="Exported #[payload.getResultForStep('export').getSuccessfulRecords()] of #[payload.getLoadedRecords()] changed contacts."/>
    </batch:on-complete>
  </batch:job>
</mule>
