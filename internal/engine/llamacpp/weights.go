package llamacpp

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
)

// props is what a worker says of itself.
type props struct {
	modelPath, mediaMarker string
	templateID             string // changes with the chat template, the build, and the media that the model takes
	slots                  int
}

func askProps(ctx context.Context, e launch.Endpoint) (props, error) {
	body, err := get(ctx, e, "/props")
	said := gjson.ParseBytes(body)
	template := said.Get("[model_path,build_info,modalities,chat_template,chat_template_tool_use]").Raw
	return props{said.Get("model_path").Str, said.Get("media_marker").Str, fmt.Sprint(xxhash.Sum64String(template)), int(said.Get("total_slots").Int())}, err
}

// weights are the files that a worker has loaded, as they were at that time.
type weights []weightsFile

type weightsFile struct {
	path string
	info os.FileInfo // nil if drayman cannot see the file, which may be on another machine
}

func (w *worker) findWeights(ctx context.Context) (found weights, err error) {
	paths := w.launch.Weights
	if len(paths) == 0 {
		p, err := askProps(ctx, w.endpoint) // a server that names no file is taken to keep its weights
		if err != nil {
			return nil, err
		}
		if p.modelPath != "" && !filepath.IsAbs(p.modelPath) {
			p.modelPath = filepath.Join(w.launch.Dir, p.modelPath)
		}
		paths = []string{p.modelPath}
	}
	for _, path := range paths {
		info, _ := os.Stat(path)
		found = append(found, weightsFile{path, info})
	}
	return found, nil
}

// identity returns a text that changes whenever the weights that the worker computes with do.
func (w *worker) identity(ctx context.Context) (_ string, err error) {
	files := w.weights
	if w.launch.URL != "" || files == nil { // a server that runs elsewhere may have been restarted unseen
		files, err = w.findWeights(ctx)
		if err != nil {
			return "", err
		}
	}
	var id strings.Builder
	id.WriteString(w.planned) // the files may have been replaced while the worker loaded
	for _, f := range files {
		id.WriteString(f.path)
		if f.info == nil {
			continue
		}
		// A running worker keeps a file that was replaced, but sees one that was overwritten.
		info := f.info
		if now, err := os.Stat(f.path); err == nil && os.SameFile(info, now) {
			info = now
		}
		fmt.Fprintf(&id, " %d %d\n", info.Size(), info.ModTime().UnixNano())
	}
	return id.String(), nil
}
