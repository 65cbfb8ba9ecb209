package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
)

type object = map[string]any

// writeConfig writes JSON, which is YAML too.
func (s *server) writeConfig(config object) (string, error) {
	data, err := json.Marshal(config)
	if err != nil {
		return "", err
	}
	return s.configPath(), os.WriteFile(s.configPath(), data, 0o600)
}

func (s *server) configPath() string { return filepath.Join(s.dir, "config.yaml") }

func (h *harness) draymanConfig(s *server, set setup) object {
	models := object{}
	for _, m := range set.models {
		switch {
		case m.url != "":
			models[m.name] = object{"url": m.url, "slots": max(m.slots, 1)}
		case m.script != nil:
			models[m.name] = sleeperConfig(m)
		case set.emptyHome:
			models[m.name] = object{"source": m.path}
		case set.defaults:
			models[m.name] = object{"source": m.path, "engine_path": h.llamaServer}
		default:
			models[m.name] = object{
				"source": m.path, "engine_path": h.llamaServer, "context": m.context, "slots": m.slots, "hot": m.hot, "gpus": []int{},
				"aliases": m.aliases,
			}
		}
	}
	config := object{"listen": s.address(), "models": models}
	if !set.emptyHome {
		config["state_dir"] = filepath.Join(s.dir, "state")
	}
	if !set.emptyHome && !set.unprivileged {
		config["data_dir"] = h.dataDir
	}
	return config
}

// plan makes the models, and asks drayman how it would launch them, so that the peers can do the same.
func (h *harness) plan(set setup) (setup, error) {
	set.models = slices.Clone(set.models)
	for i := range set.models {
		if err := h.generate(&set.models[i]); err != nil {
			return set, err
		}
	}
	s, err := h.newServer(drayman)
	if err != nil {
		return set, err
	}
	defer s.stop()
	config, err := s.writeConfig(h.draymanConfig(s, set))
	if err != nil {
		return set, err
	}
	report, err := s.command([]string{h.drayman, "check", "--json", "-f", config}).Output()
	if err != nil {
		return set, fmt.Errorf("drayman check: %w %s", err, gjson.GetBytes(report, "problems"))
	}
	for i, m := range set.models {
		planned := named(report, m.name)
		set.models[i].memory = planned.Get("memory_bytes.ram").Int()
		set.models[i].command = nil
		for _, word := range planned.Get("command").Array() {
			set.models[i].command = append(set.models[i].command, word.Str)
		}
	}
	return set, nil
}

func named(report []byte, model string) gjson.Result {
	return gjson.GetBytes(report, fmt.Sprintf("models.#(name==%q)", model))
}

func (h *harness) startDrayman(ctx context.Context, s *server, set setup) error {
	config := h.draymanConfig(s, set)
	if set.oneFits {
		// Room for the larger model, and for a sleeper only if that has given back a good part of its memory.
		sizes := bench.Each(set.models, func(m model) float64 { return float64(m.memory) })
		config["memory"] = object{"ram": fmt.Sprintf("%.0fMiB", (slices.Max(sizes)+slices.Min(sizes)/2)/float64(size.MiB))}
	}
	if set.noHeartbeat {
		config["heartbeat"] = "1h"
	}
	if set.adjust != nil {
		set.adjust(config, set)
	}
	path, err := s.writeConfig(config)
	if err != nil {
		return err
	}
	s.Build = version(s.command([]string{h.drayman, "version"})) + " on " + h.llamaBuild(s)
	s.loadLine = regexp.MustCompile(`msg=loading `)
	if set.unprivileged {
		if err := s.dropPrivileges(set.models); err != nil {
			return err
		}
	}
	return s.spawn(ctx, s.command([]string{h.drayman, "serve", "-f", path}), "/health")
}

func (h *harness) llamaBuild(s *server) string {
	return "llama.cpp " + version(s.command([]string{h.llamaServer, "--version"}))
}

// withDrayman runs a part of a case that only drayman can.
func (h *harness) withDrayman(ctx context.Context, set setup, part func(*server) error) error {
	set, err := h.plan(set)
	if err != nil {
		return err
	}
	s, err := h.start(ctx, drayman, set)
	if err != nil {
		return err
	}
	defer s.stop()
	return part(s)
}

// modelStatus is what `drayman ps --json` says of a model.
func (s *server) modelStatus(ctx context.Context, model string) (gjson.Result, error) {
	status, err := s.send(ctx, http.MethodGet, "/drayman/v1/status", nil)
	return named(status, model), err
}
