{{/*
Sets `.issued` to the files of the credentials Secret. What the cluster already holds is kept. It is worked out once a
render, since pods carry checksums of it. With an existing Secret it is empty.
*/}}
{{- define "taskyard.issue" -}}
{{- if .Values.secrets.existing -}}
  {{- $_ := set . "issued" dict -}}
{{- else if not .issued -}}
  {{- if ne .Values.secrets.extension "json" }}{{ fail "secrets.extension is for secrets.existing: the chart issues only JSON." }}{{ end -}}
  {{- $live := lookup "v1" "Secret" .Release.Namespace (include "taskyard.credentials" .) -}}
  {{- $kept := dict -}}
  {{- range $file, $content := $live.data }}{{ $_ := set $kept $file (b64dec $content) }}{{ end -}}
  {{- $version := toJson .Values.secrets.tokenKeyVersion -}}
  {{- if ne (get $kept "token.version") $version }}{{ $_ := unset $kept "token.key" }}{{ end -}}
  {{- $files := dict
    "token.version" $version
    "token.key" (get $kept "token.key" | default (genPrivateKey "ed25519"))
    "route.password" (get $kept "route.password" | default (randAlphaNum 48))
  -}}
  {{- $agents := include "taskyard.agents" . | fromJson | keys | sortAlpha -}}
  {{- $logins := dict -}}
  {{- range list "planner" "router" "scoper" "auditor" "gateway" -}}
    {{- $_ := set $logins . (dict "user" (print "service." .) "inbox_prefix" (print "_TASKYARD." .)) -}}
  {{- end -}}
  {{- range $agents -}}
    {{- $_ := set $logins (print "agent-" .) (dict "user" (print "service." .) "inbox_prefix" (print "_TASKYARD." .)) -}}
  {{- end -}}
  {{- range .Values.callers -}}
    {{- $_ := set $logins (print "caller-" .) (dict "user" . "inbox_prefix" (print "_INBOX." .)) -}}
  {{- end -}}
  {{- range $identity, $login := $logins -}}
    {{- $file := print $identity ".json" -}}
    {{- $_ := set $login "format" 1 -}}
    {{- $_ := set $login "password" ((get $kept $file | default "{}" | mustFromJson).password | default (randAlphaNum 48)) -}}
    {{- $_ := set $files $file (toJson $login) -}}
  {{- end -}}
  {{- /* A removed name is never issued again, since its new holder could read all that is stored under it. An agent that is only disabled keeps its name. */ -}}
  {{- range $file, $content := $kept -}}
    {{- $identity := regexReplaceAll "\\.(json|removed)$" $file "" -}}
    {{- if hasSuffix ".removed" $file -}}
      {{- if hasKey $logins $identity -}}
        {{- fail (printf "%s was removed, and whoever had that name would get its data. Choose another name. If it is the same party as before, first take %s out of the Secret %s." $identity $file $live.metadata.name) -}}
      {{- end -}}
      {{- $_ := set $files $file $content -}}
    {{- else if and (regexMatch "^(caller|agent)-.+\\.json$" $file) (not (hasKey $logins $identity)) -}}
      {{- if and (hasPrefix "agent-" $file) (hasKey $.Values.agents (trimPrefix "agent-" $identity)) -}}
        {{- $_ := set $files $file $content -}}
      {{- else -}}
        {{- $_ := set $files (print $identity ".removed") (toJson (dict "format" 1)) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set $files "accounts.conf" (include "taskyard.accounts" (list . $agents $logins)) -}}
  {{- $_ := set . "issued" $files -}}
{{- end -}}
{{- end }}

{{/* `accounts` of taskyard_cli/admin/identity/accounts.py, for (list $ AGENTS LOGINS). */}}
{{- define "taskyard.accounts" -}}
{{- $root := first . }}{{ $logins := last . -}}
{{- $grants := $root.Files.Get "files/grants.yaml" | fromYaml -}}
{{- $users := list }}{{ $imports := list }}{{ $exports := dict }}{{ $accounts := dict -}}
{{- range list "planner" "router" "scoper" "auditor" -}}
  {{- $users = append $users (set (pick (get $logins .) "user" "password") "permissions" (get $grants.services .)) -}}
{{- end -}}
{{- range $kind, $names := dict "caller" (sortAlpha (deepCopy $root.Values.callers)) "agent" (index . 1) "gateway" (list "gateway") }}{{ range $name := $names -}}
  {{- $account := ternary $kind (print $kind "-" $name) (eq $kind "gateway") -}}
  {{- $own := get $grants $kind | toRawJson | replace "<name>" $name | fromJson -}}
  {{- $_ := set $own "calls" (concat $own.calls (get $grants.extra $account | default list)) -}}
  {{- $sent := list }}{{ $taken := list -}}
  {{- range $own.sends -}}
    {{- $sent = append $sent (dict "stream" . "accounts" (list "TASKYARD")) -}}
    {{- $imports = append $imports (dict "stream" (dict "account" $account "subject" .)) -}}
  {{- end -}}
  {{- range $subject := concat $own.hears $own.calls $own.pulls -}}
    {{- $how := ternary "stream" "service" (has $subject $own.hears) -}}
    {{- $taken = append $taken (dict $how (dict "account" "TASKYARD" "subject" $subject)) -}}
    {{- $export := get $exports $subject | default (dict $how $subject "accounts" list) -}}
    {{- if has $subject $own.pulls }}{{ $_ := merge $export (dict "response_type" "stream" "response_threshold" "20s") }}{{ end -}}
    {{- $_ := set $exports $subject (set $export "accounts" (append $export.accounts $account)) -}}
  {{- end -}}
  {{- $permissions := dict "publish" (dict "allow" (concat $own.sends $own.calls $own.pulls)) "subscribe" (dict "allow" $own.hears) -}}
  {{- $user := set (pick (get $logins $account) "user" "password") "permissions" $permissions -}}
  {{- $_ := set $accounts $account (dict "users" (list $user) "exports" $sent "imports" $taken) -}}
{{- end }}{{ end -}}
{{- $offered := list -}}
{{- range $exports }}{{ $offered = append $offered . }}{{ end -}}
{{- $_ := set $accounts "TASKYARD" (dict "jetstream" "enabled" "users" $users "exports" $offered "imports" $imports) -}}
{{- /* The server's parser has no \u escapes, so this must be raw. */ -}}
accounts: {{ toRawJson $accounts }}
{{ end }}
