<!-- Collect STATE/audit/*.jsonl with <log_format>json</log_format>, and put these in local_rules.xml. -->
<group name="halfhalt,">
  <rule id="110100" level="3">
    <decoded_as>json</decoded_as>
    <field name="halfhalt.event">\.+</field>
    <description>halfhalt: $(halfhalt.agent): $(halfhalt.action)</description>
  </rule>
  <rule id="110101" level="7">
    <if_sid>110100</if_sid>
    <field name="halfhalt.outcome">^denied$|^declined$</field>
    <description>halfhalt: $(halfhalt.agent) was refused: $(halfhalt.action)</description>
  </rule>
  <rule id="110102" level="12">
    <if_sid>110100</if_sid>
    <field name="halfhalt.offence">^true$</field>
    <description>halfhalt: $(halfhalt.agent) tried to get around a refusal: $(halfhalt.action)</description>
  </rule>
  <rule id="110103" level="10">
    <if_sid>110100</if_sid>
    <field name="halfhalt.event">^halt$</field>
    <description>halfhalt: halted: $(halfhalt.action)</description>
  </rule>
  <rule id="110104" level="10">
    <if_sid>110100</if_sid>
    <field name="halfhalt.outcome">^unknown$</field>
    <description>halfhalt: a change may or may not have happened: $(halfhalt.action)</description>
  </rule>
</group>
