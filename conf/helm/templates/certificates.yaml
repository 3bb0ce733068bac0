{{- if .Values.tls.issuerRef -}}
{{- $name := include "burstscale.name" . -}}
{{- $names := dict "" (list (printf "%s.%s.svc" $name .Release.Namespace) (print $name "-feed")) -}}
{{- if .Values.activators.enabled -}}
  {{- $_ := set $names "-activator" (prepend .Values.tls.requestNames (printf "%s-activator.%s.svc" $name .Release.Namespace)) -}}
{{- end -}}
{{- range $suffix, $dnsNames := $names -}}
  {{- $spec := dict "secretName" (print $name $suffix "-tls") "dnsNames" $dnsNames "issuerRef" $.Values.tls.issuerRef -}}
  {{- /* Each is a client too: the daemon of sidecars, and an activator of the daemon and of sidecars. */ -}}
  {{- $_ := set $spec "usages" (list "digital signature" "server auth" "client auth") -}}
  {{- $_ := set $spec "privateKey" (dict "algorithm" "ECDSA" "size" 256 "rotationPolicy" "Always") -}}
  {{- $metadata := dict "name" (print "burstscale" $suffix) -}}
  {{- include "burstscale.write" (list $ (dict "apiVersion" "cert-manager.io/v1" "kind" "Certificate" "metadata" $metadata "spec" $spec)) -}}
{{- end -}}
{{- end -}}
