package edge

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"runtime"
	"slices"
	"strconv"

	"drayman/internal/api"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/text/size"
)

// ready reports whether the hot and pinned models are loaded. It ignores
// `loadable_is_ready`, because start-up scripts use it to wait for the real
// loads.
func (s *Service) ready(x *api.Exchange) error {
	t := s.table(x.Config)
	all, _, _, err := s.entries(t)
	if err != nil {
		return err
	}
	failed, quarantined, waiting := []object{}, []object{}, []object{}
	for _, e := range all {
		if !e.Hot && !e.Pinned || e.resident {
			continue
		}
		why := cmp.Or(e.trouble, e.Reason, reason.New(reason.Loading, "%s is %s", e.Name, e.State))
		item := object{"model": e.listed, "reason": why.Code, "detail": why.Message}
		if x.Hides(e.model) {
			item["model"], item["detail"] = "", "an unlisted model is not ready"
		}
		switch {
		case why.Code == reason.Quarantined:
			quarantined = append(quarantined, item)
		case e.trouble != nil || e.State == node.Unavailable:
			failed = append(failed, item)
		default:
			waiting = append(waiting, item)
		}
	}
	serving := len(failed)+len(quarantined)+len(waiting) == 0
	reply := object{"status": "ok", "hot_models_ready": serving, "failed": failed, "quarantined": quarantined, "not_ready": waiting}
	if hot, _ := strconv.ParseBool(x.R.URL.Query().Get("hot")); hot && !serving {
		reply["status"] = "not_ready"
		return x.JSON(http.StatusServiceUnavailable, reply)
	}
	return x.JSON(http.StatusOK, reply)
}

func (s *Service) capacity(x *api.Exchange) error {
	t := s.table(x.Config)
	all, inv, revision, err := s.entries(t)
	if err != nil {
		return err
	}
	ram, err := s.Host.RAM()
	if err != nil {
		return err
	}
	var budget, reserved int64
	for _, p := range inv.Pools {
		if p.Name == size.RAM {
			budget, reserved = p.Budget, p.Reserved
		}
	}
	active := 0
	for _, m := range inv.Models {
		active += min(len(m.Workers), 1)
	}
	reply := revision.block()
	maps.Copy(reply, object{
		"schema_version": "capacity.v2", "active_models": active, "clusters": s.clusters(x, all),
		"dram_total_gb": gigabytes(ram.Total), "dram_used_gb": gigabytes(ram.Total - ram.Free), "dram_reserved_gb": gigabytes(reserved),
		// The soft minimum is the RAM outside drayman's budget. There is no hard
		// minimum, since a model is loaded only into memory that is really free.
		"memory": object{
			"status": "ok", "available_gb": gigabytes(ram.Free), "used_gb": gigabytes(ram.Total - ram.Free), "governor_enabled": true,
			"soft_min_available_gb": gigabytes(max(ram.Total-budget, 0)), "hard_min_available_gb": float(0),
		},
	})
	return x.JSON(http.StatusOK, reply)
}

// clusters returns the load of each device. For the CPU that is the whole
// machine's load, and for another device the share of its models' slots in use.
func (s *Service) clusters(x *api.Exchange, all []entry) object {
	type tally struct {
		slots, busy int
		running     []string
		holder      string
	}
	devices := map[string]*tally{"CPU": {running: []string{}}}
	for _, e := range all {
		name := deviceOf(e.ModelFacts)
		devices[name] = cmp.Or(devices[name], &tally{running: []string{}})
		if d := devices[name]; e.resident {
			d.slots, d.busy = d.slots+e.Slots*len(e.Workers), d.busy+e.Running
			if x.Hides(e.model) {
				continue
			}
			d.running = append(d.running, e.listed)
			if resourceOf(e.cfg, e.ModelFacts).lease == "exclusive_session" {
				d.holder = e.listed
			}
		}
	}
	clusters := object{}
	for name, d := range devices {
		cores, ratio := 0, float64(d.busy)/float64(max(d.slots, 1))
		if name == "CPU" {
			s.mu.Lock()
			cores, ratio = runtime.NumCPU(), s.load.Busy()
			s.mu.Unlock()
		}
		clusters[name] = object{
			"cores_total": cores, "cores_used": int(math.Round(ratio * float64(cores))), "busy_ratio": float(math.Round(ratio*1000) / 1000),
			"ep_active": d.busy > 0, "ep_session_holder": d.holder, "quarantined": false, "running_models": d.running,
		}
	}
	return clusters
}

// fixed is the part of the contract's description that no configuration changes.
var fixed = object{
	"schema_version": "benchmark_contract.v2",
	"schema_versions": object{
		"benchmark_contract": "benchmark_contract.v2", "models": "models.v2", "capacity": "capacity.v2", "jobs": "jobs.v2",
		"job_status": "job_status.v2", "kb_task": "kb_task.v1", "kb_task_admit": "kb_task_admit.v2",
	},
	"application_api": object{
		"submit": "POST /kb/tasks/{task}", "submit_async": "POST /kb/tasks/{task}:async", "job": "GET /jobs/{id}", "cancel": "POST /jobs/{id}:cancel",
		"jobs": "GET /jobs", "events": "GET /events", "models": "GET /models", "capacity": "GET /capacity", "ready": "GET /ready?hot=1",
		"admit": "GET /admit/{model}", "legacy_infer": "POST /infer/{model}", "metrics": "GET /metrics",
	},
	"prompt_cache":   object{"policy": "prefix_stable_v1", "fields": []string{"cache_hit", "cached_tokens", "prompt_cache_key"}},
	"refusal_policy": object{"name": "scheduler_refusal_v1", "no_evidence": true},
	"errors": object{
		"409": asyncRequired, "422": "deadline_exceeded, input_too_large", "429": reason.QueueFull, "503": "model_unavailable", "5xx": reason.WorkerError,
	},
	"queue_order": []string{"priority_desc", "deadline_asc"},
}

func (s *Service) contract(x *api.Exchange) error {
	t := s.table(x.Config)
	all, _, revision, err := s.entries(t)
	if err != nil {
		return err
	}
	all = shown(x, all)
	tasks, models, levels := []object{}, []object{}, []object{}
	for _, e := range all {
		models = append(models, e.contractEntry(t))
	}
	for _, one := range t.offered() {
		i := slices.IndexFunc(all, func(e entry) bool { return e.listed == one.model })
		if i < 0 {
			continue
		}
		context, output := all[i].tokenCaps()
		tasks = append(tasks, object{
			"name": one.name, "model": one.model, "service_class": t.classOf(one), "stage": one.op.stage, "description": one.op.about,
			"async_only": one.asyncOnly, "avoid_cold_start": true, "timeout_ms": one.timeout * 1000, "deadline_ms": one.deadline * 1000,
			"context_tokens": min(one.context, cmp.Or(context, one.context)), "max_output_tokens": min(one.output, output), "ttl_ms": ttl.Milliseconds(),
		})
	}
	for _, name := range slices.Sorted(maps.Keys(t.cfg.Classes)) {
		class := t.cfg.Classes[name]
		levels = append(levels, object{"name": name, "priority": class.Priority, "infer_allowed": true, "sync_allowed": name != long, "preemptible": class.Preemptible})
	}
	ended, active := s.Queue.Ended(), 0
	for _, b := range s.Queue.Backlogs() {
		active += b.Open
	}
	reply := revision.block()
	maps.Copy(reply, fixed)
	maps.Copy(reply, object{"runtime_tasks": tasks, "models": models, "service_classes": levels, "async_jobs": object{
		"max_active_jobs": t.cfg.Jobs.MaxQueued, "active": active,
		"done_retained": ended[job.Done], "canceled_retained": ended[job.Canceled], "expired_retained": ended[job.Expired],
	}})
	return x.JSON(http.StatusOK, reply)
}

// contractEntry describes a model for GET /benchmark/contract. Its sync and
// async token limits are equal, because a request's ETA, not its size, decides
// whether it becomes a job.
func (e entry) contractEntry(t *table) object {
	held := resourceOf(e.cfg, e.ModelFacts)
	context, output := e.tokenCaps()
	sync := e.role.op.kind == launch.Chat && slices.ContainsFunc(t.tasks, func(one task) bool { return one.model == e.listed && !one.asyncOnly })
	return object{
		"name": e.listed, "primary_device": deviceOf(e.ModelFacts), "fallback_devices": []string{}, "resource_key": held.key,
		"worker_kind": adapterOf(e.model.Engine), "exclusive": held.lease == "exclusive_session", "queue_capacity": e.cfg.MaxQueue,
		"worker_threads": e.Slots * e.model.Replicas, "dram_gb": gigabytes(total(e.Memory)), "service_class": e.class,
		"priority": e.cfg.Classes[e.class].Priority, "estimated_runtime_ms": e.Run.Milliseconds(), "deadline_ms": e.role.deadline * 1000,
		"sync_allowed": sync, "async_required_above_ms": e.role.deadline * 1000,
		"max_context_tokens_sync": context, "max_context_tokens_async": context, "max_output_tokens_sync": output, "max_output_tokens_async": output,
		"quality_profile": object{}, "backend_profile": e.profile(),
	}
}
