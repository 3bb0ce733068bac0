{{- if .Values.activators.enabled -}}
{{- $objects := include "burstscale.read" (list . "routing/activator.yaml") | fromJsonArray -}}
{{- $deployment := first $objects -}}
{{- $container := first $deployment.spec.template.spec.containers -}}
{{- $args := list -}}
{{- range $container.args -}}
  {{- $args = replace "--daemon=burstscale" (print "--daemon=" (include "burstscale.name" $)) . | append $args -}}
{{- end -}}
{{- if .Values.tls.enabled -}}
  {{- include "burstscale.mount" (list $deployment.spec.template.spec "tls" (print (include "burstscale.name" .) "-activator-tls")) -}}
  {{- with .Values.tls.caSecret -}}
    {{- include "burstscale.mount" (list $deployment.spec.template.spec "ca" .) -}}
  {{- end -}}
  {{- $ca := include "burstscale.ca" . -}}
  {{- $cert := "/etc/burstscale-tls/tls.crt" -}}
  {{- $key := "/etc/burstscale-tls/tls.key" -}}
  {{- $files := dict "daemon-ca" $ca "client-cert" $cert "client-key" $key -}}
  {{- if .Values.tls.requestNames -}}
    {{- $_ := merge $files (dict "tls-cert" $cert "tls-key" $key "pod-ca" $ca) -}}
    {{- if .Values.tls.allowPlain -}}{{- $args = append $args "--allow-plain" -}}{{- end -}}
  {{- end -}}
  {{- range $flag, $file := $files -}}
    {{- $args = append $args (printf "--%s=%s" $flag $file) -}}
  {{- end -}}
{{- end -}}
{{- $_ := set $container "args" $args -}}
{{- $_ := set $deployment.spec "replicas" .Values.activators.replicas -}}
{{- include "burstscale.customize" (list . $deployment .Values.activators) -}}
{{- range include "burstscale.read" (list . "routing/feed.yaml") | fromJsonArray | concat $objects -}}
  {{- include "burstscale.write" (list $ .) -}}
{{- end -}}
{{- end -}}
