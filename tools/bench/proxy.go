package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
)

const (
	direct = "direct"
	nginx  = "nginx"

	proxyRounds      = 5 // which --samples replaces
	proxyConnections = 64
	chatPath         = "/v1/chat/completions"
)

// proxyLoad is one way of loading a server, for some seconds of each round.
type proxyLoad struct {
	name                       string
	bytes, connections, length int
}

var (
	alone      = proxyLoad{"1 KB, one connection", 1000, 1, 1}
	manySmall  = proxyLoad{"1 KB", 1000, proxyConnections, 2}
	manyLarge  = proxyLoad{"1 MB", 1_000_000, proxyConnections, 2}
	proxyLoads = []proxyLoad{alone, manySmall, manyLarge}
)

// proxied is one server's rounds, by the name of the load. Rounds of one number were taken together.
type proxied struct {
	Server string                `json:"server"`
	Build  string                `json:"build,omitempty"`
	Rounds map[string][]wrkRound `json:"rounds"`
	Peak   int64                 `json:"peak_bytes"`
}

type wrkRound struct {
	Requests int     `json:"requests"`
	Failed   int     `json:"failed"`
	Seconds  float64 `json:"seconds"`
	Median   float64 `json:"median_us"`
	P99      float64 `json:"p99_us"`
}

func (h *harness) proxy(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	for _, program := range []string{"wrk", nginx} {
		if _, err := exec.LookPath(program); err != nil {
			h.say("skipped: %s is not on PATH", program)
			return h.keep(result{Server: drayman, Skipped: program + " is not on PATH"})
		}
	}
	servers, err := h.startProxies(ctx)
	defer stopAll(servers)
	if err != nil {
		return err
	}
	taken := make([]proxied, len(servers))
	for i, s := range servers {
		taken[i] = proxied{Server: s.Server, Build: s.Build, Rounds: map[string][]wrkRound{}}
		if reply, err := s.send(ctx, http.MethodPost, chatPath, chatBody(manyLarge.bytes)); err != nil || string(reply) != instantReply {
			return cmp.Or(err, fmt.Errorf("%s changed the worker's reply to %s", s.Server, reply))
		}
	}
	rounds := cmp.Or(h.samples, proxyRounds)
	for round := range rounds {
		h.say("round %d of %d", round+1, rounds)
		for _, load := range proxyLoads {
			for turn := range servers {
				i := (round + turn) % len(servers)
				got, err := servers[i].wrk(ctx, load)
				if err != nil {
					return err
				}
				taken[i].Rounds[load.name] = append(taken[i].Rounds[load.name], got)
			}
		}
	}
	for i, s := range servers {
		memory, err := s.memory(ctx)
		if err != nil {
			return err
		}
		taken[i].Peak = memory.Peak[size.RAM]
	}
	return h.keepOwn(taken)
}

// startProxies returns the worker, and then the servers in front of it. Stop them even after an error.
func (h *harness) startProxies(ctx context.Context) (servers []*server, err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	worker, err := h.newServer(direct)
	if err != nil {
		return nil, err
	}
	servers = append(servers, worker)
	if err := worker.spawn(ctx, worker.command([]string{program, instantFlag, worker.address()}), "/health"); err != nil {
		return servers, fmt.Errorf("start the worker: %w", err)
	}
	front, err := h.newServer(nginx)
	if err != nil {
		return servers, err
	}
	servers = append(servers, front)
	if err := front.startNginx(ctx, worker.address()); err != nil {
		return servers, fmt.Errorf("start nginx: %w", err)
	}
	more, err := h.startAll(ctx, setup{models: []model{{name: "instant", url: worker.endpoint.URL, slots: proxyConnections}}}, drayman, llamaSwap)
	return append(servers, more...), err
}

// nginxConfig is nginx at its best: a process for each core, no log, connections that last, and bodies in memory.
const nginxConfig = `daemon off;
pid nginx.pid;
error_log stderr;
worker_processes %d;
events { worker_connections 1024; }
http {
  access_log off;
  keepalive_requests 100000000;
  client_max_body_size 2m;
  client_body_buffer_size 2m;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  upstream worker { server %s; keepalive 128; keepalive_requests 100000000; }
  server {
    listen %s;
    location / { proxy_pass http://worker; proxy_http_version 1.1; proxy_set_header Connection ""; }
  }
}
`

func (s *server) startNginx(ctx context.Context, worker string) error {
	path := filepath.Join(s.dir, "nginx.conf")
	if err := os.WriteFile(path, fmt.Appendf(nil, nginxConfig, runtime.NumCPU(), worker, s.address()), 0o600); err != nil {
		return err
	}
	s.Build = strings.TrimPrefix(version(s.command([]string{nginx, "-v"})), "nginx/")
	return s.spawn(ctx, s.command([]string{nginx, "-p", s.dir, "-c", path, "-e", "stderr"}), "/health")
}

// wrkScript leaves the replies to wrk's own count of errors, since a hook for each would slow the load.
const wrkScript = `wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = io.open("body.json"):read("*a")
function done(all, latency)
  local e = all.errors
  io.write(string.format('{"requests":%d,"failed":%d,"seconds":%f,"median_us":%d,"p99_us":%d}', all.requests,
    e.connect + e.read + e.write + e.status + e.timeout, all.duration / 1e6, latency:percentile(50), latency:percentile(99)))
end
`

func (s *server) wrk(ctx context.Context, load proxyLoad) (got wrkRound, err error) {
	if err := errors.Join(
		os.WriteFile(filepath.Join(s.dir, "load.lua"), []byte(wrkScript), 0o600),
		os.WriteFile(filepath.Join(s.dir, "body.json"), chatBody(load.bytes), 0o600),
	); err != nil {
		return got, err
	}
	cmd := exec.CommandContext(ctx, "wrk", "-t1", fmt.Sprint("-c", load.connections), fmt.Sprintf("-d%ds", load.length),
		"--timeout", "30s", "-s", "load.lua", s.endpoint.URL+chatPath)
	cmd.Dir = s.dir
	out, err := cmd.CombinedOutput()
	if err == nil {
		err = json.Unmarshal(out[bytes.LastIndexByte(out, '\n')+1:], &got)
	}
	if err != nil {
		return got, fmt.Errorf("wrk: %w: %s", err, out)
	}
	if got.Failed > 0 || got.Requests == 0 {
		return got, fmt.Errorf("%s (%s) answered %d requests, and %d failed; see %s", s.Server, load.name, got.Requests, got.Failed, s.log)
	}
	return got, nil
}

// passage is what a coding assistant's conversation is made of. Its quotes are what a scan has to stop at.
const passage = `The second run fails with "connection refused", although the first one passes. I think that the
listener is closed before the test's own clean-up has run, but the log doesn’t say so. Here is the part:

	func open(dir string) (*Store, error) {
		f, err := os.Open(filepath.Join(dir, "index.json"))
		if err != nil {
			return nil, fmt.Errorf("open the index: %w", err)
		}
		return read(f, regexp.MustCompile("^\\d+$"))
	}

Could the order of the deferred calls explain it? On the café’s laptop it happens one time in ten.
`

// chatBody is a conversation of about that many bytes, with the model named last, as OpenAI's Python client has it.
func chatBody(bytes int) []byte {
	messages := []message{{"system", "You are a careful programmer. Answer briefly."}}
	count := max(3, bytes/10_000)
	each := (bytes - 210 - 30*count) / count * 92 / 100 // escapes add the rest
	text := strings.Repeat(passage, each/len(passage)+2)
	for i := range count {
		messages = append(messages, message{[]string{"user", "assistant"}[i%2], strings.ToValidUTF8(text[i*97%len(passage):][:each], "")})
	}
	body, _ := json.Marshal(object{"messages": messages, "model": "instant", "max_tokens": 256, "temperature": 0.7}) // these always encode
	return body
}

// figure is the median over the rounds of a load.
func (p proxied) figure(load proxyLoad, of func(wrkRound) float64) float64 {
	return bench.Median(bench.Each(p.Rounds[load.name], of))
}

func (r wrkRound) rate() float64 { return float64(r.Requests) / r.Seconds }

func (p proxied) rate(load proxyLoad) float64 { return p.figure(load, wrkRound.rate) }

// share is the median of the rounds' ratios of rate, which the machine's drift moves less than it does the rates.
func (p proxied) share(other proxied, load proxyLoad) float64 {
	ratios := bench.Each(p.Rounds[load.name], wrkRound.rate)
	for i := range ratios {
		ratios[i] /= other.Rounds[load.name][i].rate()
	}
	return bench.Median(ratios)
}

func (p proxied) latency() float64 {
	return p.figure(alone, func(r wrkRound) float64 { return r.Median })
}

func proxiedBy(all []proxied, server string) proxied {
	if i := slices.IndexFunc(all, func(p proxied) bool { return p.Server == server }); i >= 0 {
		return all[i]
	}
	return proxied{}
}

func judgeProxy(results []result) []verdict {
	all := ownSamples[[]proxied](results)
	worker, peer, ours := proxiedBy(all, direct), proxiedBy(all, llamaSwap), proxiedBy(all, drayman)
	more := ours.latency() - worker.latency()
	verdicts := []verdict{judged("Added median latency, 1 KB", wholeMicros(more), "under 0.5 ms", more < 500)}
	for _, load := range []proxyLoad{manySmall, manyLarge} {
		figure := fmt.Sprintf("Requests a second at %d connections, %s", load.connections, load.name)
		const target = "at least twice llama-swap's"
		if peer.Server == "" {
			verdicts = append(verdicts, unmeasured(figure, "llama-swap was not run", target))
			continue
		}
		share := ours.share(peer, load)
		verdicts = append(verdicts, judged(figure,
			fmt.Sprintf("%.0f, and llama-swap %.0f; %s in the median round", ours.rate(load), peer.rate(load), times(share)), target, share >= 2))
	}
	return append(verdicts, judged("Peak memory under that load", mebibytes(ours.Peak), "under 150 MiB", ours.Peak > 0 && ours.Peak < 150*size.MiB))
}

func wholeMicros(us float64) string { return number("%.0f µs", us) }

func proxyTable(results []result) table {
	all := ownSamples[[]proxied](results)
	t := table{{"Server", "1 KB alone: median / p99", "Added", "1 KB: requests a second (range)", "1 MB: requests a second (range)", "Peak memory"}}
	for _, p := range all {
		name, more, peak := p.Server, p.latency()-proxiedBy(all, direct).latency(), mebibytes(p.Peak)
		switch p.Server {
		case direct:
			more, peak = math.NaN(), "-"
		case nginx:
			name += " " + p.Build
		}
		row := []string{name, wholeMicros(p.latency()) + " / " + wholeMicros(p.figure(alone, func(r wrkRound) float64 { return r.P99 })), wholeMicros(more)}
		for _, load := range []proxyLoad{manySmall, manyLarge} {
			rates := bench.Each(p.Rounds[load.name], wrkRound.rate)
			row = append(row, fmt.Sprintf("%.0f (%.0f to %.0f)", p.rate(load), slices.Min(rates), slices.Max(rates)))
		}
		t = append(t, append(row, peak))
	}
	return t
}
