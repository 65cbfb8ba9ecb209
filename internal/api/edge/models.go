package edge

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/engine/ocr"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/node"
)

// entry is one model as the contract lists it.
type entry struct {
	node.ModelFacts
	modelState
	listed  string
	cfg     *config.Config
	model   config.Model
	launch  launch.Launch // zero if it is not known yet
	role    task
	class   string
	onDisk  int
	changed int64
}

func (s *Service) entries(t *table) ([]entry, node.Inventory, revisions, error) {
	inv, revision, err := s.survey(t)
	if err != nil {
		return nil, inv, revision, err
	}
	var all []entry
	backlogs := s.Queue.Backlogs()
	for _, listed := range slices.Sorted(maps.Keys(t.models)) {
		name := t.models[listed]
		facts, known := inv.Models[name]
		if !known {
			continue // the configuration is changing at this moment
		}
		e := entry{
			ModelFacts: facts, modelState: modelStateOf(facts, t.cfg.Edge.LoadableIsReady), listed: listed, cfg: t.cfg, model: t.cfg.Models[name],
			role: t.role(listed, facts.Kind), onDisk: backlogs[name].OnDisk, changed: revision.models[name].at,
		}
		e.class = t.classOf(e.role)
		if facts.Launch != nil {
			e.launch = *facts.Launch
		}
		all = append(all, e)
	}
	return all, inv, revision, nil
}

// shown removes the models that are hidden from the caller, and incidental ones
// that have never been loaded.
func shown(x *api.Exchange, all []entry) []entry {
	return slices.DeleteFunc(all, func(e entry) bool { return x.Hides(e.model) || e.model.Incidental() && e.Loads == 0 })
}

func (s *Service) models(x *api.Exchange) error {
	t, name := s.table(x.Config), x.R.PathValue("model")
	all, _, revision, err := s.entries(t)
	if err != nil {
		return err
	}
	if name != "" {
		listed, _, err := t.model(name)
		if i := slices.IndexFunc(all, func(e entry) bool { return e.listed == listed }); i >= 0 {
			return x.JSON(http.StatusOK, all[i].describe())
		}
		return cmp.Or(err, error(reason.New(reason.UnknownModel, "model %.200q was removed from the configuration", name)))
	}
	list := []object{}
	for _, e := range shown(x, all) {
		list = append(list, e.describe())
	}
	reply := revision.block()
	reply["schema_version"], reply["models"] = "models.v2", list
	return x.JSON(http.StatusOK, reply)
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// tokenCaps returns a model's limits on input and output tokens. Zero means
// that there is no limit, or that it is unknown.
func (e entry) tokenCaps() (context, output int) {
	context = cmp.Or(e.launch.Context, e.model.Context)
	if e.role.op.kind != launch.Chat {
		return context, 0
	}
	context = cmp.Or(context, e.role.context)
	return context, context / 2
}

func (e entry) describe() object {
	adapter, held := adapterOf(e.model.Engine), resourceOf(e.cfg, e.ModelFacts)
	residency, device, scope := "cold", "cold", "none"
	if e.resident {
		residency, device = "resident", "ready"
	}
	if e.trouble != nil && e.trouble.Code == reason.Quarantined {
		scope = "model"
	}
	fault := *cmp.Or(e.trouble, e.Fault, &reason.Error{})
	context, output := e.tokenCaps()
	depth, width := e.Waiting+e.onDisk, max(e.Slots*len(e.Workers), 1)
	d := object{
		"name": e.listed, "state": e.state, "lifecycle": e.lifecycle, "dispatchable": e.dispatchable, "state_revision": e.changed,
		"hot_state": residency, "model_residency": residency, "quarantine_scope": scope, "replicas": e.model.Replicas,
		"devices":     object{deviceOf(e.ModelFacts): object{"role": "primary", "status": device, "in_flight": e.Running}},
		"queue_depth": depth, "queue_capacity": e.cfg.MaxQueue, "service_class": e.class, "exclusive": held.lease == "exclusive_session",
		"resource_key": held.key, "resource_domain": held.domain, "resource_lease_type": held.lease, "resource_lease_amount": held.amount,

		"adapter_ref": adapter, "runtime_adapter": adapter, "worker_kind": adapter, "backend": e.model.Engine,
		"backend_profile": e.profile(), "quality_profile": object{}, "artifact": e.artifact(), "quantization": e.quantization(),
		"context_window_tokens": context, "max_output_tokens": output, "embedding_dim": e.launch.About.Dimensions,
		"memory_watermark": object{
			"per_worker_dram_gb": gigabytes(total(e.Memory)), "resident_model_gb": gigabytes(total(e.Memory) * int64(e.model.Replicas)),
			"kv_cache_per_1k_tokens_gb": gigabytes(1000 * e.launch.About.TokenBytes),
		},

		"cold_start_eta_ms": e.Load.Milliseconds(), "estimated_runtime_ms": e.Run.Milliseconds(),
		"eta_ms":                       (e.Run * time.Duration(depth+e.Running) / time.Duration(width)).Milliseconds(),
		"eta_guess":                    e.Run == 0,
		"last_successful_inference_ts": stamp(e.AnsweredAt),
		"last_worker_error":            fault.Message, "last_worker_error_reason": fault.Code, "last_worker_error_ts": stamp(e.FaultAt),
		"runtime_status": object{
			"adapter_ref": adapter, "worker_kind": adapter, "lifecycle": e.lifecycle, "ready": e.resident,
			"last_successful_inference_ts": stamp(e.AnsweredAt), "last_worker_error_reason": fault.Code,
		},
	}
	if n := len(e.Latencies); n > 0 {
		sorted := slices.Sorted(slices.Values(e.Latencies))
		rank := func(p int) float { return millis(estimate.Percentile(sorted, p)) }
		maps.Copy(d, object{"last_latency_ms": millis(e.Latencies[n-1]), "p50_latency_ms": rank(50), "p99_latency_ms": rank(99), "last_success_ts": stamp(e.AnsweredAt)})
	}
	if e.role.op.kind == launch.OCR {
		d["ocr_contract"] = e.ocrContract()
	}
	return d
}

func (e entry) quantization() string { return cmp.Or(e.launch.About.Quantization, "unknown") }

func (e entry) artifact() object {
	a := object{"availability": "local", "status": "present", "path": e.model.Source, "runtime": adapterOf(e.model.Engine), "quantization": e.quantization()}
	switch {
	case e.model.Source == "" && !e.model.OwnWorker():
		a["availability"], a["status"] = "external", "unknown"
	case e.Launch == nil:
		a["status"] = "missing"
	case len(e.launch.Weights) > 0:
		a["path"] = e.launch.Weights[0]
	default:
		a["path"] = e.launch.About.Program
	}
	return a
}

func (e entry) profile() object {
	about := e.launch.About
	source, _, onHub := strings.Cut(e.model.Source, ":")
	if !onHub {
		source = "local"
	}
	p := object{
		"adapter": adapterOf(e.model.Engine), "api": e.role.op.route, "role": e.role.op.stage, "stage": e.role.op.stage,
		"runtime": e.model.Engine, "runtime_binary": about.Program, "accelerator_path": strings.ToLower(deviceOf(e.ModelFacts)),
		"artifact_source": source, "model_family": about.Family, "quantization": e.quantization(), "configured_name": e.Name,
	}
	switch e.role.op.kind {
	case launch.Chat:
		p["requires_no_think"] = e.model.Engine == launch.LlamaCpp
		if e.model.Engine == launch.LlamaCpp {
			p["chat_template_kwargs"] = noThinking
		}
	case launch.Embedding, launch.Rerank:
		p["embedding_dim"], p["pooling"] = about.Dimensions, about.Pooling
	case launch.Transcription:
		p["accepts"] = []string{"file_base64", "audio_base64", "file_path"}
	case launch.OCR:
		p["ocr_ingest"], p["ocr_pipeline"] = e.ocrAdvice(), e.ocrPipeline()
	}
	return p
}

// ocrAdvice returns the settings that the contract recommends to a client that
// renders pages for OCR.
func (e entry) ocrAdvice() object {
	return object{
		"schema_version": "ocr_ingest_contract.v1", "adaptive_render_dpi": []int{ocr.UsualDPI, 100, 80},
		"degradation_policy":     "poll_scheduler_job_to_terminal_before_metadata_only",
		"recommended_timeout_ms": e.role.timeout * 1000, "recommended_poll_timeout_ms": 180_000, "recommended_document_timeout_ms": 180_000,
	}
}

// ocrPipeline describes the OCR settings. max_lines is zero because there is no
// limit, and the paths are empty because the engines bundle their models.
func (e entry) ocrPipeline() object {
	mode := ocr.Recognize
	if e.role.op == detectOp {
		mode = ocr.Detect
	}
	return object{"mode": mode, "max_lines": 0, "max_side": ocr.LongestSide, "det_model_path": "", "dictionary_path": ""}
}

func (e entry) ocrContract() object {
	c := e.ocrAdvice()
	maps.Copy(c, object{
		"model": e.listed, "task": e.role.name, "ocr_pipeline": e.ocrPipeline(), "input_media_types": []string{"image/png", "image/jpeg", "application/pdf"},
		"client_owned_pdf_render": true, "one_rendered_page_per_call": true, "recommended_async": true,
		"recommended_endpoint":   "/kb/tasks/" + e.role.name + ":async",
		"max_request_body_bytes": e.cfg.MaxBody, "max_worker_timeout_ms": e.model.StallTimeout.Milliseconds(),
		"render_retry_policy":     "retry_lower_dpi_before_scheduler_submit_failure",
		"scheduler_timeout_scope": "worker_call_timeout_ms_not_async_job_retention",
	})
	return c
}
