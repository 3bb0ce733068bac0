{{- if .Values.activators.enabled -}}
{{- $objects := include "burstscale.read" (list . "routing/activator.yaml") | fromJsonArray -}}
{{- $deployment := first $objects -}}
{{- $container := first $deployment.spec.template.spec.containers -}}
{{- $args := list -}}
{{- range $container.args -}}
  {{- if not (and $.Values.tls.enabled (hasPrefix "--daemon-ca=" .)) -}}
    {{- $args = replace "--daemon=burstscale" (print "--daemon=" (include "burstscale.name" $)) . | append $args -}}
  {{- end -}}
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
{{- if .Values.activators.accessLog -}}{{- $args = append $args "--access-log=-" -}}{{- end -}}
{{- $_ := set $container "args" $args -}}
{{- $_ := set $deployment.spec "replicas" .Values.activators.replicas -}}
{{- include "burstscale.customize" (list . $deployment "activators") -}}
{{- range list "routing/feed.yaml" "routing/network-policy.yaml" -}}
  {{- $objects = include "burstscale.read" (list $ .) | fromJsonArray | concat $objects -}}
{{- end -}}
{{- if not (or .Values.tls.enabled .Values.activators.tlsSecret) -}}
  {{- /* An upgrade keeps the certificate that is there. The CA's key is never stored. */ -}}
  {{- $host := print (include "burstscale.name" .) "-feed" -}}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (print $host "-tls")).data -}}
  {{- if not $data -}}
    {{- $ca := genCA "burstscale-feed-ca" 3650 -}}
    {{- $own := genSignedCert "burstscale-feed" nil (list $host) 3650 $ca -}}
    {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) -}}
  {{- end -}}
  {{- $metadata := dict "name" "burstscale-feed-tls" -}}
  {{- $objects = append $objects (dict "apiVersion" "v1" "kind" "Secret" "type" "kubernetes.io/tls" "metadata" $metadata "data" $data) -}}
{{- end -}}
{{- range $objects -}}
  {{- include "burstscale.write" (list $ .) -}}
{{- end -}}
{{- end -}}
