{{/* Where the fleet's journal and models are kept. A tool that only renders the chart sees no cluster. */}}

{{/* "true" for a volume. Unless told, a release keeps what it has, and a new one takes a volume if it can. */}}
{{- define "htl.hasVolume" -}}
{{- $persistence := .Values.fleet.persistence }}
{{- $name := printf "%s-fleet" (include "htl.name" .) }}
{{- if kindIs "bool" $persistence.enabled }}
{{- $persistence.enabled | ternary "true" "" }}
{{- else if or $persistence.storageClassName (lookup "v1" "PersistentVolumeClaim" .Release.Namespace $name) -}}
true
{{- else if not (lookup "apps/v1" "Deployment" .Release.Namespace $name) }}
{{- $found := "" }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- if eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true" }}
{{- $found = "true" }}
{{- end }}
{{- end }}
{{- $found }}
{{- end }}
{{- end }}

{{/* With no volume, the node that has its folder: where its pod runs, or else the first that takes any pod. */}}
{{- define "htl.homeNode" -}}
{{- $home := "" }}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- if and (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) (eq (get $labels "app.kubernetes.io/component") "fleet") }}
{{- $home = .spec.nodeName | default $home }}
{{- end }}
{{- end }}
{{- if not $home }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if not (or $home .spec.taints) }}
{{- $home = .metadata.name }}
{{- end }}
{{- end }}
{{- end }}
{{- $home }}
{{- end }}
