<?xml version="1.0" encoding="UTF-8"?>
<mule xmlns="http://www.mulesoft.org/schema/mule/core"
      xmlns:batch="http://www.mulesoft.org/schema/mule/batch"
      xmlns:db="http://www.mulesoft.org/schema/mule/db"
      xmlns:ee="http://www.mulesoft.org/schema/mule/ee/core"
      xmlns:email="http://www.mulesoft.org/schema/mule/email"
      xmlns:http="http://www.mulesoft.org/schema/mule/http"
      xmlns:sftp="http://www.mulesoft.org/schema/mule/sftp">

  <flow name="import-transactions">
    <sftp:listener config-ref="landing" directory="in" moveToDirectory="archive" applyPostActionWhenFailed="false">
      <scheduling-strategy>
        <fixed-frequency frequency="30" timeUnit="SECONDS"/>
      </scheduling-strategy>
      <sftp:matcher filenamePattern="*.csv"/>
    </sftp:listener>
    <set-variable variableName="file" value="#[attributes.fileName]"/>

    <batch:job jobName="mule-bank" maxFailedRecords="${bank.maxFailedRecords}" maxConcurrency="8">
      <batch:process-records>
        <batch:step name="validate">
          <ee:transform>
            <ee:message>
              <ee:set-payload><![CDATA[%dw 2.0
output application/java
---
{
  id: payload.tx_id,
  cif: payload.cif,
  amount: payload.amount as Number,
  booked_at: payload.booked_at as LocalDateTime,
  memo: payload.memo
}]]></ee:set-payload>
            </ee:message>
          </ee:transform>
        </batch:step>

        <batch:step name="enrich">
          <http:request config-ref="customers" path="/customers/{cif}" target="customer" targetValue="#[payload.name]">
            <http:uri-params>#[{cif: payload.cif}]</http:uri-params>
          </http:request>
          <set-payload value="#[payload ++ {customer: vars.customer}]"/>
        </batch:step>

        <batch:step name="store">
          <batch:aggregator size="500">
            <db:bulk-insert config-ref="warehouse">
              <db:sql>INSERT INTO transactions (id, cif, customer, amount, booked_at, memo)
                      VALUES (:id, :cif, :customer, :amount, :booked_at, :memo)</db:sql>
            </db:bulk-insert>
          </batch:aggregator>
        </batch:step>

        <batch:step name="dead_letter" acceptPolicy="ONLY_FAILURES">
          <set-payload value="#[{
            file: vars.file,
            step: namesOf(Batch::getStepExceptions())[0],
            error: Batch::getFirstException().message,
            payload: write(payload, 'application/json', {indent: false})
          }]"/>
          <batch:aggregator size="200">
            <db:bulk-insert config-ref="warehouse">
              <db:sql>INSERT INTO rejected (file, step, error, payload) VALUES (:file, :step, :error, :payload)</db:sql>
            </db:bulk-insert>
          </batch:aggregator>
        </batch:step>
      </batch:process-records>

      <batch:on-complete>
        <email:send config-ref="mail" fromAddress="batch@bank.example"
                    subject="#[vars.file]: #[payload.successfulRecords] stored, #[payload.failedRecords] rejected">
          <email:to-addresses>
            <email:to-address value="operations@bank.example"/>
          </email:to-addresses>
          <email:body contentType="text/plain">
            <email:content>#[output application/json --- payload]</email:content>
          </email:body>
        </email:send>
      </batch:on-complete>
    </batch:job>
  </flow>
</mule>
