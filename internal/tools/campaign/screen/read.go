package screen

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/model/hub"
	"drayman/internal/model/library"
	"drayman/internal/text/progress"
)

// reader looks into the files of one model, on a hub or on this machine.
type reader struct {
	src   hub.Source
	files []hub.File
	fetch func(hub.File) (io.ReadCloser, error)
	// named is set if the source is a single local file.
	named *library.Edition
	// fault is the first I/O error. It tells a network failure from a damaged
	// model.
	fault error
}

// Read gathers the facts of a hub source or a local path. It waits out rate
// limits and reports that to p, which may be nil. A problem with the model is
// returned in the facts; an error is a fault of the network, the hub or this
// machine.
func Read(ctx context.Context, source string, p progress.Reporter) (Facts, error) {
	src, err := hub.Parse(source)
	if err != nil {
		return Facts{}, err
	}
	f, r := Facts{Version: FactsVersion, Source: src.String()}, &reader{src: src}
	if src.Local() {
		err = r.listLocal(&f)
	} else {
		err = r.listHub(ctx, &f, p)
	}
	if err == nil {
		r.look(&f)
		err = r.fault
	}
	if err == nil {
		return f, nil
	}
	f.GGUF, f.Tensors, f.Other = nil, nil, ""
	switch {
	case errors.Is(err, hub.ErrGated), errors.Is(err, hub.ErrDenied) && f.Info.Gated:
		f.Problem = problem(Gated, "%v", err)
	case errors.Is(err, hub.ErrNotFound), errors.Is(err, hub.ErrDenied), src.Local() && errors.Is(err, fs.ErrNotExist):
		f.Problem = problem(NotFound, "%v", err)
	case errors.Is(err, library.ErrShardMissing):
		f.Problem = problem(Incomplete, "%v", err)
	default:
		return Facts{}, err
	}
	return f, nil
}

func (r *reader) listHub(ctx context.Context, f *Facts, p progress.Reporter) error {
	client, err := hub.New(r.src)
	if err != nil {
		return err
	}
	client = client.WaitingOutLimits(p)
	info, snap, err := client.Describe(ctx)
	if err != nil {
		return err
	}
	info.Tags = nil // they can be larger than all other facts together
	// Sort the files, so that another listing order does not look like a new
	// revision.
	byPath := slices.SortedFunc(slices.Values(snap.Files), func(a, b hub.File) int { return cmp.Compare(a.Path, b.Path) })
	f.Info, f.Revision, r.files = info, cmp.Or(snap.Commit, stamp(byPath)), snap.Files
	r.fetch = func(file hub.File) (io.ReadCloser, error) {
		return io.NopCloser(client.Open(ctx, snap.Commit, file)), nil
	}
	return nil
}

func (r *reader) listLocal(f *Facts) (err error) {
	r.src.Path, err = filepath.Abs(r.src.Path)
	if err != nil {
		return err
	}
	f.Source = r.src.String()
	dir := r.src.Path
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s: %w; check the path", dir, fs.ErrNotExist)
	case err != nil:
		return err
	case info.IsDir():
		r.files = library.Folder(dir)
	case info.Mode().IsRegular():
		named, err := library.Beside(dir, info.Size())
		if err != nil {
			return err
		}
		dir, r.named, r.files = filepath.Dir(dir), &named, slices.Concat(named.Shards, named.Projector)
	}
	times := make([]int64, len(r.files))
	for i, file := range r.files {
		if info, err := os.Stat(filepath.Join(dir, file.Path)); err == nil {
			times[i] = info.ModTime().UnixNano()
			if info.ModTime().After(f.Info.Modified) {
				f.Info.Modified = info.ModTime().UTC()
			}
		}
	}
	f.Revision = stamp(r.files, times)
	r.fetch = func(file hub.File) (io.ReadCloser, error) { return os.Open(filepath.Join(dir, file.Path)) }
	return nil
}

// stamp returns a hash to use as the revision where there is no commit. It is
// shorter than a commit, so that it is never taken for one.
func stamp(of ...any) string { return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, of...))) }

func (r *reader) find(name string) (hub.File, bool) {
	if i := slices.IndexFunc(r.files, func(f hub.File) bool { return f.Path == name }); i >= 0 {
		return r.files[i], true
	}
	return hub.File{}, false
}

func (r *reader) has(name string) bool {
	_, ok := r.find(name)
	return ok
}

func (r *reader) matching(pattern *regexp.Regexp) []hub.File {
	return slices.DeleteFunc(slices.Clone(r.files), func(f hub.File) bool { return !pattern.MatchString(f.Path) })
}

// open is a gguf.Opener.
func (r *reader) open(name string) (io.ReadCloser, int64, error) {
	file, ok := r.find(name)
	if !ok {
		return nil, 0, fmt.Errorf("%s is missing", name)
	}
	if r.fault != nil {
		return nil, 0, r.fault
	}
	content, err := r.fetch(file)
	r.fault = err
	return watched{content, r}, file.Size, err
}

type watched struct {
	io.ReadCloser
	r *reader
}

func (w watched) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if err != nil && err != io.EOF && w.r.fault == nil {
		w.r.fault = err
	}
	return n, err
}

func total(files []hub.File) (bytes int64) {
	for _, f := range files {
		bytes += min(f.Size, 1<<44)
	}
	return bytes
}

var (
	projectorFiles = regexp.MustCompile(`(?i)mmproj[^/]*\.gguf$|^mm_projector\.`)
	adapterFiles   = regexp.MustCompile(`(?i)(^|/)(adapter_(config\.json|model\.)|adapters\.safetensors|pytorch_lora_weights\.)`)
	// otherFormats maps file extensions to the formats that no engine here reads.
	otherFormats = map[string]string{
		".onnx": "onnx", ".engine": "tensorrt", ".tflite": "tflite", ".litertlm": "tflite", ".mlmodel": "coreml", ".mnn": "mnn", ".rkllm": "rkllm",
		".nemo": "nemo", ".h5": "tensorflow", ".msgpack": "flax", ".npz": "mlx",
		".safetensors": "checkpoint", ".pt": "checkpoint", ".pth": "checkpoint", ".ckpt": "checkpoint", ".bin": "checkpoint",
	}
)

// look fills in the facts from the model's files.
func (r *reader) look(f *Facts) {
	if singles := library.Singles(r.files); len(singles) > 0 && (r.named != nil || hub.IsWeights(r.src.Select) || !r.has(configFile)) {
		f.Other = formatWhisper
		if path.Ext(singles[0].Path) == ".onnx" {
			f.Other = formatPiper
		}
	}
	if f.Other == "" || r.named == nil && len(r.matching(ggufFiles)) > 0 {
		f.GGUF = r.readGGUF()
	}
	if r.named == nil && (f.GGUF == nil || r.src.Select == "") {
		f.Tensors = r.readTensors()
	}
	switch {
	case f.GGUF != nil, f.Tensors != nil, f.Other != "":
	case len(r.matching(adapterFiles)) > 0:
		f.Problem = problem(Adapter, "it is an adapter, which needs its base model; name that, or a merged edition")
	case len(r.matching(projectorFiles)) > 0:
		f.Problem = problem(Projector, "it holds only a projector, which goes beside a model")
	case r.has("model_index.json"):
		f.Other = "diffusers"
	default:
		var largest int64
		for _, file := range r.files {
			if format := otherFormats[strings.ToLower(path.Ext(file.Path))]; format != "" && file.Size > largest {
				f.Other, largest = format, file.Size
			}
		}
		if f.Other == "" {
			f.Problem = problem(NoWeights, "none of its %d files holds weights", len(r.files))
		}
	}
}

var (
	ggufFiles = regexp.MustCompile(`(?i)\.gguf$`)
	// draftDesign matches the architectures of speculative draft models.
	// seeingDesign matches vision models, which are not drafts even if their
	// names match.
	draftDesign  = regexp.MustCompile(`(?i)draft|eagle|dspark|dflash|medusa|speculator|mtp(model)?$|assistant`)
	seeingDesign = regexp.MustCompile(`ConditionalGeneration|ChatModel`)
)

const draftAdvice = "it is a speculative draft (%s), which proposes tokens for another model and cannot run alone"

// readGGUF returns nil if no GGUF is a model.
func (r *reader) readGGUF() *GGUF {
	editions, err := library.Editions(r.files, r.src)
	if r.named != nil {
		editions, err = []library.Edition{*r.named}, nil
	}
	switch {
	case errors.Is(err, library.ErrSeveral):
		return &GGUF{Problem: problem(Ambiguous, "%v", err)}
	case errors.Is(err, library.ErrShardMissing):
		return &GGUF{Problem: problem(Incomplete, "%v", err)}
	case err != nil:
		return &GGUF{Problem: problem(NoWeights, "%v", err)}
	case len(editions) == 0:
		return nil
	}
	g := &GGUF{}
	for _, e := range editions {
		g.Editions = append(g.Editions, Edition{File: e.Shards[0].Path, Tag: e.Tag, Bytes: total(e.Shards), Projector: total(e.Projector)})
	}
	first := &g.Editions[0]
	m, err := gguf.OpenWith(r.open, first.File)
	if err != nil {
		g.Problem = problem(Broken, "%v", err)
		return g
	}
	first.Tag = cmp.Or(first.Tag, plan.Quantization(m))
	g.Outline, g.Problem = outlineOf(m)
	return g
}

func outlineOf(m *gguf.Model) (plan.Outline, *Problem) {
	o, err := plan.OutlineOf(m)
	switch {
	case plan.IsProjector(m):
		return o, problem(Projector, "%s is a projector (mmproj), which only goes beside a model", m.Files[0])
	case plan.IsAdapter(m):
		return o, problem(Adapter, "%s is a LoRA adapter, which needs its base model", m.Files[0])
	case draftDesign.MatchString(m.Architecture()):
		return o, problem(Draft, draftAdvice, m.Architecture())
	case err != nil:
		return o, problem(WrongKind, "%s is not a language model (its architecture is %q)", m.Files[0], m.Architecture())
	case o.Input == 0:
		return o, problem(Draft, "%s has no token embeddings, so it is a draft or another part of a model, and cannot run alone", m.Files[0])
	}
	return o, nil
}
