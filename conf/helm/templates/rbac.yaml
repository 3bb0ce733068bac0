{{- $name := include "burstscale.name" . -}}
{{- $scales := and .Values.workloads (eq .Values.action "scale") -}}

{{- /* The rules of conf/kubernetes, by directory and kind, as in "base/ClusterRole". The Role in our own namespace is "leases". */ -}}
{{- $shipped := dict -}}
{{- range $directory := list "base" "scaling" "routing" "knative" -}}
  {{- range include "burstscale.read" (list $ (print $directory "/rbac.yaml")) | fromJsonArray -}}
    {{- $key := ternary "leases" (printf "%s/%s" $directory .kind) (eq .metadata.name "burstscale-leases") -}}
    {{- if .rules -}}{{- $_ := set $shipped $key .rules -}}{{- end -}}
  {{- end -}}
{{- end -}}

{{- /* Those for the watched namespaces, and for Knative's own. */ -}}
{{- $watched := list -}}
{{- $knative := list -}}
{{- range get $shipped "base/ClusterRole" -}}
  {{- $resource := first .resources -}}
  {{- if or (eq $resource "pods") (and $.Values.knative.enabled (ne $resource "configmaps")) -}}
    {{- $watched = append $watched . -}}
  {{- end -}}
  {{- if and $.Values.knative.enabled (has "" .apiGroups) -}}
    {{- $knative = append $knative . -}}
  {{- end -}}
{{- end -}}

{{- /* Pods are patched only to set a deletion cost, which these two never go by. */ -}}
{{- $marksPods := without .Values.workloads "statefulsets.apps" "leaderworkersets.leaderworkerset.x-k8s.io" -}}
{{- range $rule := get $shipped "scaling/ClusterRole" -}}
  {{- $resource := first $rule.resources -}}
  {{- if hasPrefix "deployments" $resource -}}
    {{- range $.Values.workloads -}}
      {{- $parts := splitList "." . -}}
      {{- $own := dict "apiGroups" (list (rest $parts | join ".")) "resources" (list (replace "deployments" (first $parts) $resource)) -}}
      {{- if or $scales (eq $resource "deployments") -}}
        {{- $watched = append $watched (set $own "verbs" $rule.verbs) -}}
      {{- else if ne . "deployments.apps" -}}
        {{- /* Only that subresource tells the replicas and the pods of any other kind. */ -}}
        {{- $watched = append $watched (set $own "verbs" (list "get")) -}}
      {{- end -}}
    {{- end -}}
  {{- else if and $.Values.workloads (eq $resource "horizontalpodautoscalers") -}}
    {{- $watched = append $watched $rule -}}
  {{- else if and $scales (or $marksPods (ne $resource "pods")) -}}
    {{- $watched = append $watched $rule -}}
  {{- end -}}
{{- end -}}
{{- if .Values.activators.enabled -}}
  {{- $watched = concat $watched (get $shipped "routing/ClusterRole") -}}
{{- end -}}
{{- if eq .Values.knative.action "scale" -}}
  {{- $watched = concat $watched (get $shipped "knative/ClusterRole") -}}
  {{- $knative = concat $knative (get $shipped "knative/Role") -}}
{{- end -}}

{{- $roles := list -}}
{{- range .Values.namespaces | default (list "") -}}
  {{- $roles = append $roles (dict "for" "watched" "namespace" . "rules" $watched) -}}
{{- end -}}
{{- if $knative -}}
  {{- $roles = append $roles (dict "for" "knative" "namespace" .Values.knative.namespace "rules" $knative) -}}
{{- end -}}
{{- if or $scales (eq .Values.knative.action "scale") -}}
  {{- $roles = append $roles (dict "for" "leases" "namespace" .Release.Namespace "rules" (get $shipped "leases")) -}}
{{- end -}}

{{- include "burstscale.write" (list . (dict "apiVersion" "v1" "kind" "ServiceAccount" "metadata" (dict "name" "burstscale"))) -}}
{{- range $roles }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- /* With our namespace, as a release in another may have the same name. */}}
{{- $metadata := dict "name" (printf "%s:%s:%s" $.Release.Namespace $name .for) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- uniq .rules | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $metadata.name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
