package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/tools/bench"
)

const (
	brokenFile       = "broken.gguf"
	campaignChatGap  = 3 * time.Second
	campaignRounds   = 8 // which --samples replaces
	campaignPatience = 135 * time.Second
)

// validated are pulled and converted afresh in every run.
var validated = []string{realSource, "hf:sentence-transformers/all-MiniLM-L6-v2", "hf:cross-encoder/ms-marco-MiniLM-L6-v2"}

// validation is the same chats with and without a campaign, and what the campaign found.
type validation struct {
	Seconds  []float64           `json:"seconds"`
	Statuses []map[string]string `json:"statuses"` // of each round, by model
	Alone    []bench.Sample      `json:"alone"`
	Beside   []bench.Sample      `json:"beside"`
}

func (h *harness) localCampaign(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	return h.withDrayman(ctx, setup{models: []model{chatModel}}, func(s *server) (err error) {
		chat := func(i int) bench.Sample { return s.chat(ctx, random(1, workStream, i)) }
		if err := s.require("a first chat", chat(-1)); err != nil {
			return err
		}
		var v validation
		for round := range cmp.Or(h.samples, campaignRounds) {
			if err := h.campaignRound(ctx, s, round, chat, &v); err != nil {
				return err
			}
		}
		s.Own, err = json.Marshal(v)
		if err != nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		return h.keep(s.result)
	})
}

// campaignRound runs one campaign beside chats, and then the same chats alone.
func (h *harness) campaignRound(ctx context.Context, s *server, round int, chat func(int) bench.Sample, v *validation) error {
	command, err := h.writeLocalCampaign(s, round)
	if err != nil {
		return err
	}
	// Each round's chats meet other moments of the campaign.
	arrivals := bench.Every(campaignChatGap*time.Duration(round%campaignRounds)/campaignRounds, campaignChatGap)
	beside, err := h.chatThroughCampaign(ctx, s, slices.Concat(command, []string{"run", filepath.Join(s.dir, "campaign.yaml")}), arrivals, chat, v)
	if err != nil {
		return err
	}
	report, err := s.command(slices.Concat(command, []string{"report", "--json", fmt.Sprint("round", round)})).Output()
	if err != nil {
		return fmt.Errorf("drayman campaign report: %w", err)
	}
	statuses := map[string]string{}
	for _, row := range gjson.GetBytes(report, "matrix").Array() {
		statuses[filepath.Base(row.Get("model").Str)] = row.Get("cells.0.status").Str
		h.say("%s: %s %s", row.Get("model"), row.Get("cells.0.status"), row.Get("cells.0.reason"))
	}
	h.say("the same %d chats without a campaign", len(beside))
	v.Statuses, v.Beside = append(v.Statuses, statuses), append(v.Beside, beside...)
	v.Alone = append(v.Alone, bench.OpenLoop(ctx, bench.Take(len(beside), arrivals), chat)...)
	return nil
}

// writeLocalCampaign returns the start of the campaign's commands. They share the server's state folder, but have an empty data folder.
func (h *harness) writeLocalCampaign(s *server, round int) ([]string, error) {
	// Its header is sound, and promises a layer that it lacks.
	if err := gguftest.Write(filepath.Join(s.dir, brokenFile), gguftest.Spec{Meta: gguf.Metadata{"llama.block_count": uint32(3)}}); err != nil {
		return nil, err
	}
	config := filepath.Join(s.dir, "campaigns.yaml")
	for path, content := range map[string]object{
		filepath.Join(s.dir, "campaign.yaml"): {
			"name": fmt.Sprint("round", round), "sources": append([]string{"./" + brokenFile}, validated...), "targets": object{"here": object{"round": round}},
		},
		config: {
			"state_dir": filepath.Join(s.dir, "state"), "data_dir": filepath.Join(s.dir, "data"),
			"models": object{"engine": object{"source": "./" + brokenFile, "engine_path": h.llamaServer}},
		},
	} {
		data, _ := json.Marshal(content) // strings always encode
		if err := os.WriteFile(path, data, 0o600); err != nil {
			return nil, err
		}
	}
	return []string{h.drayman, "-f", config, "campaign"}, nil
}

// chatThroughCampaign chats until the campaign ends.
func (h *harness) chatThroughCampaign(ctx context.Context, s *server, words []string, arrivals bench.Arrivals, chat func(int) bench.Sample, v *validation) ([]bench.Sample, error) {
	hubSettings := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return !strings.HasPrefix(v, "HF_ENDPOINT=") && !strings.HasPrefix(v, "HF_HUB_DOWNLOAD_TIMEOUT=")
	})
	cmd := s.command(words, hubSettings...)
	log, err := os.Create(h.path("logs", h.current+"-agent.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// A session of its own, as from another terminal.
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	running, stop := context.WithTimeout(ctx, min(h.limit, campaignPatience))
	defer stop()
	context.AfterFunc(running, func() { _ = cmd.Process.Signal(syscall.SIGTERM) }) // it may have ended
	ended := make(chan error, 1)
	go func() {
		err := cmd.Wait()
		v.Seconds = append(v.Seconds, time.Since(began).Seconds())
		stop()
		ended <- err
	}()
	beside := bench.OpenLoop(running, arrivals, chat)
	if err := <-ended; err != nil {
		h.say("the campaign ended with %v; see %s", err, log.Name())
	}
	return beside, ctx.Err()
}

func judgeLocalCampaign(results []result) []verdict {
	v, right := ownSamples[validation](results), 0
	for _, statuses := range v.Statuses {
		for _, source := range validated {
			if statuses[filepath.Base(source)] == "passed" {
				right++
			}
		}
		if statuses[brokenFile] == "failed" {
			right++
		}
	}
	all := len(v.Statuses) * (len(validated) + 1)
	slower := func(p, most float64) verdict {
		ratio := bench.Percentile(bench.Each(v.Beside, bench.Sample.Latency), p) / bench.Percentile(bench.Each(v.Alone, bench.Sample.Latency), p)
		return judged(fmt.Sprintf("Chat p%.0f against the same chats alone", p), fmt.Sprintf("%.2fx (%d chats)", ratio, len(v.Beside)), fmt.Sprintf("at most %gx", most), ratio <= most)
	}
	return []verdict{
		judged("Right verdicts on three hub models and a broken file", fmt.Sprintf("%s; a campaign takes %s", of(right, all), duration(1000*bench.Median(v.Seconds))), "all", all > 0 && right == all),
		slower(50, 1.2), slower(95, 1.5),
	}
}

func localCampaignTable(results []result) table {
	v := ownSamples[validation](results)
	row := func(name string, samples []bench.Sample) []string {
		return []string{name, spread(bench.Each(samples, bench.Sample.Latency), duration), spread(bench.Each(samples, bench.Sample.TTFT), duration), finished(samples)}
	}
	return table{{"A chat every 3 s", "Latency: median / p95 / max", "First token", "Answered"}, row("Alone", v.Alone), row("Beside the campaign", v.Beside)}
}
