package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/sys/host"
	"drayman/internal/text/size"
	"drayman/internal/tools/campaign/modelhub/modelhubtest"
)

const (
	campaignCandidates = 100_000
	campaignCard       = "MetaX_c-500"
	candidatesPerSlot  = 100
)

// campaignSize is one campaign: a first run, which lists, screens and stores every candidate and fills the
// target's slots; a second, which finds nothing new; and a report.
type campaignSize struct {
	Candidates int     `json:"candidates"`
	First      process `json:"first_run"`
	Second     process `json:"second_run"`
	Report     process `json:"report"`
}

type process struct {
	Took float64 `json:"ms"`
	Peak int64   `json:"peak_resident_bytes"`
}

func (c campaignSize) peak() int64 { return max(c.First.Peak, c.Second.Peak, c.Report.Peak) }

func (h *harness) campaign(ctx context.Context) (err error) {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	most := max(cmp.Or(h.samples, campaignCandidates), 10)
	var sizes []campaignSize
	for _, n := range []int{most / 10, most} {
		h.say("%d candidates", n)
		c, err := h.oneCampaign(ctx, n)
		if err != nil {
			return err
		}
		sizes = append(sizes, c)
	}
	return h.keepOwn(sizes)
}

func (h *harness) oneCampaign(ctx context.Context, n int) (c campaignSize, err error) {
	dir, err := os.MkdirTemp(h.path(), "campaign")
	if err != nil {
		return c, err
	}
	defer os.RemoveAll(dir)
	service := modelhubtest.New()
	service.Free(campaignCard, n/candidatesPerSlot)
	hub, target := httptest.NewServer(endlessHub()), httptest.NewServer(service)
	defer hub.Close()
	defer target.Close()
	file, config := filepath.Join(dir, "campaign.yaml"), filepath.Join(dir, "drayman.yaml")
	text := fmt.Appendf(nil, "sources: [{search: hf, limit: %d}]\ntargets:\n  x: {url: %q, card: %s, framework: vllm, strategy: s,"+
		" refusals: {means: capacity, message: no free slot}}\n", n, target.URL, campaignCard)
	if err := cmp.Or(os.WriteFile(file, text, 0o600), os.WriteFile(config, []byte("state_dir: state\ndata_dir: data\n"), 0o600)); err != nil {
		return c, err
	}
	c.Candidates = n
	for i, into := range []*process{&c.First, &c.Second, &c.Report} {
		args := []string{"campaign", "run", file, "--json", "-f", config}
		if into == &c.Report {
			args[1] = "report"
		}
		cmd := exec.CommandContext(ctx, h.drayman, args...)
		cmd.Env = []string{"HOME=" + dir, "HF_ENDPOINT=" + hub.URL, "MODELHUB_TOKEN=" + modelhubtest.Token}
		var out []byte
		*into, out, err = measureProcess(ctx, cmd, 50*time.Millisecond)
		if err != nil {
			return c, err
		}
		tasks, _ := service.Tasks()
		if intents := gjson.GetBytes(out, "intents").Int(); intents != int64(n) || len(tasks) != n/candidatesPerSlot {
			return c, fmt.Errorf("after command %d, %d candidates have %d intents and %d tasks", i+1, n, intents, len(tasks))
		}
	}
	return c, nil
}

// measureProcess watches a command run. The memory that wait reports would include this program's own.
func measureProcess(ctx context.Context, cmd *exec.Cmd, every time.Duration) (p process, stdout []byte, err error) {
	var out, log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &log
	began, machine, ended := time.Now(), host.New(), make(chan error)
	if err := cmd.Start(); err != nil {
		return p, nil, err
	}
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			p.Took = float64(time.Since(began).Microseconds()) / 1000
			if err != nil {
				err = fmt.Errorf("%w: %s", err, log.Bytes()[max(0, log.Len()-1000):])
			}
			return p, out.Bytes(), err
		case <-time.After(every):
			p.Peak = max(p.Peak, machine.Usage(ctx, []int{cmd.Process.Pid}).Peak[size.RAM])
		}
	}
}

// endlessHub answers as Hugging Face would if it had the same small model under every name.
func endlessHub() http.Handler {
	const (
		config = `{"architectures":["LlamaForCausalLM"],"model_type":"llama","hidden_size":64,"intermediate_size":128,"num_hidden_layers":1,` +
			`"num_attention_heads":4,"vocab_size":8,"max_position_embeddings":4096,"torch_dtype":"float16"}`
		header = `{"model.embed_tokens.weight":{"dtype":"F16","shape":[8,64],"data_offsets":[0,1024]}}`
	)
	files := map[string]string{
		"config.json":       config,
		"model.safetensors": string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + strings.Repeat("\x00", 1024),
	}
	info := func(repo string) object {
		return object{"id": repo, "sha": strings.Repeat("a", 40), "pipeline_tag": "text-generation", "lastModified": "2026-01-01T00:00:00Z"}
	}
	reply := func(w http.ResponseWriter, value any) { _ = json.NewEncoder(w).Encode(value) } // the client may have left
	api, mux := http.NewServeMux(), http.NewServeMux()
	api.HandleFunc("/api/models", func(w http.ResponseWriter, r *http.Request) {
		from, _ := strconv.Atoi(r.FormValue("cursor"))
		page := make([]object, 500)
		for i := range page {
			// Names come in no order, as they do from a search.
			page[i] = info(fmt.Sprintf("org%d/model-%d", (from+i)*7919%1000, from+i))
		}
		w.Header().Set("Link", fmt.Sprintf(`</api/models?cursor=%d>; rel="next"`, from+len(page)))
		reply(w, page)
	})
	api.HandleFunc("/api/models/{org}/{repo}/revision/{rev}", func(w http.ResponseWriter, r *http.Request) {
		reply(w, info(r.PathValue("org")+"/"+r.PathValue("repo")))
	})
	api.HandleFunc("/api/models/{org}/{repo}/tree/{rev}", func(w http.ResponseWriter, _ *http.Request) {
		var tree []object
		for path, content := range files {
			tree = append(tree, object{"type": "file", "path": path, "size": len(content)})
		}
		reply(w, tree)
	})
	mux.Handle("/api/", api)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(files[filepath.Base(r.URL.Path)]))
	})
	return mux
}

func judgeCampaign(results []result) []verdict {
	sizes := ownSamples[[]campaignSize](results)
	if len(sizes) != 2 {
		return []verdict{unmeasured("A large campaign", "the samples cannot be read", "none")}
	}
	small, large := sizes[0], sizes[1]
	each := func(c campaignSize) float64 {
		return (c.First.Took + c.Second.Took + c.Report.Took) / float64(c.Candidates)
	}
	slower, larger := each(large)/each(small), float64(large.peak())/float64(small.peak())
	against := fmt.Sprintf(" with %d candidates, over that with %d", large.Candidates, small.Candidates)
	return []verdict{
		judged("Time for each candidate"+against, fmt.Sprintf("%s (%s)", times(slower), duration(each(large))), "within 1.5x", slower <= 1.5),
		judged("Peak memory"+against, fmt.Sprintf("%s (%s)", times(larger), mebibytes(large.peak())), "within 1.5x", larger > 0 && larger <= 1.5),
	}
}

func campaignTable(results []result) table {
	t := table{{"Candidates", "First run", "Second run", "Report", "Peak memory"}}
	for _, c := range ownSamples[[]campaignSize](results) {
		t = append(t, []string{strconv.Itoa(c.Candidates), duration(c.First.Took), duration(c.Second.Took), duration(c.Report.Took), mebibytes(c.peak())})
	}
	return t
}
