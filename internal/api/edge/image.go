package edge

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/ocr"
	"drayman/internal/serve/estimate"
)

var (
	visionOp    = &operation{"vision", "Answers a prompt about an image", launch.Chat, engine.Chat, []string{}, prepareVision}
	recognizeOp = &operation{"document", "Reads the text of a page, with its boxes", launch.OCR, engine.OCR, nil, prepareOCR(ocr.Recognize)}
	detectOp    = &operation{"document", "Finds the boxes of a page's text", launch.OCR, engine.OCR, nil, prepareOCR(ocr.Detect)}
)

const (
	usualVisionPrompt = "Write out the text and the facts in this image."
	ocrSchema         = "ocr_result.v1"
)

func prepareVision(r *request) (work, error) {
	_, read, err := r.file()
	if err != nil {
		return work{}, err
	}
	prompt := cmp.Or(r.Prompt, r.Query, r.task.prompt, usualVisionPrompt)
	return work{size: chat.MediaTokens + estimate.Rough(len(prompt)), output: r.outputLimit(), run: func(run *runner) (any, error) {
		image, err := read()
		if err != nil {
			return nil, err
		}
		kind := http.DetectContentType(image)
		if !strings.HasPrefix(kind, "image/") {
			return nil, engine.Refuse(http.StatusUnsupportedMediaType, kit.Unsupported, "the file is not an image; send a PNG or a JPEG")
		}
		url := "data:" + kind + ";base64," + base64.StdEncoding.EncodeToString(image)
		content := []object{{"type": "image_url", "image_url": object{"url": url}}, {"type": "text", "text": prompt}}
		reply, _, err := generate(run, r.withSystem(object{"role": "user", "content": content}), r.outputLimit())
		return reply, err
	}}, nil
}

func prepareOCR(mode string) func(*request) (work, error) {
	return func(r *request) (work, error) {
		kib, read, err := r.file()
		if err != nil {
			return work{}, err
		}
		return work{size: kib * 4 / 3, run: func(run *runner) (any, error) {
			file, err := read()
			if err != nil {
				return nil, err
			}
			call := object{"file_base64": file, "mode": mode}
			if r.DPI > 0 {
				call["dpi"] = min(max(r.DPI, ocr.LeastDPI), ocr.MostDPI)
			}
			reply, err := run.post(engine.OCR, call)
			if err != nil {
				return nil, err
			}
			var got ocr.Result
			if json.Unmarshal(reply.Body, &got) != nil || len(got.Pages) == 0 {
				return nil, run.badReply(`has no "pages"`)
			}
			return r.ocrOutputs(got), nil
		}}, nil
	}
}

func (r *request) ocrOutputs(got ocr.Result) object {
	pages, all, texts := []object{}, []ocr.Line{}, []string{}
	for i, p := range got.Pages {
		index := r.Page // a caller that sends one page at a time gives its number
		if len(got.Pages) > 1 {
			index = i + 1
		}
		lines := append([]ocr.Line{}, p.Lines...)
		pages = append(pages, object{"page_index": index, "text": p.Text, "blocks": lines, "layout": []any{}, "width": p.Width, "height": p.Height})
		all, texts = append(all, lines...), append(texts, p.Text)
	}
	return object{
		"schema_version": ocrSchema, "task": r.task.name, "status": "ok", "engine": cmp.Or(got.Engine, r.task.model), "degraded": false,
		"text": strings.Join(texts, "\n\n"), "layout": []any{}, "lines": all, "pages": pages,
	}
}
