{{- /* One of `resources.limits`, in CPUs or bytes, or 0 if there is none. Takes `root` and `name`. */ -}}
{{- define "castellan.limit" -}}
{{- $limits := (.root.Values.resources | default dict).limits | default dict -}}
{{- $quantity := get $limits .name | default 0 | toString -}}
{{- $suffix := regexFind "[a-zA-Z]+$" $quantity -}}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18
  "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 "Ei" 0x1p60 -}}
{{- if not (hasKey $units $suffix) -}}
{{- fail (printf "resources.limits.%s is %s, which is not a quantity such as 2, 1500m or 1Gi" .name $quantity) -}}
{{- end -}}
{{- mulf (trimSuffix $suffix $quantity) (get $units $suffix) -}}
{{- end -}}

{{- /* The whole CPUs in the limit. With no limit it is 1, since the node's cores say nothing of the pod's share. */ -}}
{{- define "castellan.cpus" -}}
{{- include "castellan.limit" (dict "root" . "name" "cpu") | floor | int | max 1 | min 256 -}}
{{- end -}}

{{- /* A worker for each of those, if the memory limit holds them. The sizes are those of src/config/workers.ts. */ -}}
{{- define "castellan.workers" -}}
{{- $workers := include "castellan.cpus" . -}}
{{- with include "castellan.limit" (dict "root" . "name" "memory") | float64 -}}
  {{- $workers = divf (subf . 80e6) 250e6 | floor | int | max 1 | min $workers -}}
{{- end -}}
{{- $workers -}}
{{- end -}}
