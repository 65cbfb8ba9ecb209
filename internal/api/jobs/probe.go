package jobs

import (
	"bytes"
	"context"
	"image"
	"image/png"
	"mime/multipart"
	"net/http"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/audio"
	"drayman/internal/serve/job"
)

const chatProbe = `{"messages":[{"role":"user","content":"Hi"}],"max_tokens":1}`

// probeBodies has a minimal valid request for each JSON route. probeCall builds
// those for the routes that take forms.
var probeBodies = map[engine.Route]string{
	engine.Chat:        chatProbe,
	engine.Messages:    chatProbe,
	engine.Responses:   `{"input":"Hi","max_output_tokens":16,"store":false}`,
	engine.Completions: `{"prompt":"Hi","max_tokens":1}`,
	engine.Embeddings:  `{"input":"Hi"}`,
	engine.Rerank:      `{"query":"Hi","documents":["Hi"]}`,
	engine.Speech:      `{"input":"Hi."}`,
	engine.Images:      `{"prompt":"A dot","n":1,"size":"256x256"}`,
}

// probeRoutes has the route on which each kind of model is probed. Other kinds
// use the job's own route if it has a probe body, and otherwise chat.
var probeRoutes = map[launch.Kind]engine.Route{
	launch.Embedding:     engine.Embeddings,
	launch.Rerank:        engine.Rerank,
	launch.Speech:        engine.Speech,
	launch.Image:         engine.Images,
	launch.Transcription: engine.Transcriptions,
	launch.OCR:           engine.OCR,
}

// Probe returns a job.Options.Probe. Its requests are fixed, and contain none of the job's input.
func Probe(cfg func() *config.Config) func(context.Context, job.Job, launch.Kind, ticket.Admitter) error {
	return func(ctx context.Context, j job.Job, kind launch.Kind, admitter ticket.Admitter) error {
		route := engine.Chat
		if usual, ok := probeRoutes[kind]; ok {
			route = usual
		} else if probeBodies[engine.Route(j.Route)] != "" {
			route = engine.Route(j.Route)
		}
		call := probeCall(route)
		call.Model, call.Class, call.Key = j.Model, j.Class, j.Owner
		_, err := api.Do(ctx, cfg(), admitter, call)
		return err
	}
}

func probeCall(route engine.Route) api.Call {
	switch route {
	case engine.Transcriptions:
		const rate = 16000
		return formCall(route, "silence.wav", audio.Clip{Rate: rate, Samples: make([]int16, rate)}.WAV())
	case engine.OCR:
		var blank bytes.Buffer
		_ = png.Encode(&blank, image.NewGray(image.Rect(0, 0, 64, 64))) // a buffer takes every write
		return formCall(route, "blank.png", blank.Bytes())
	}
	return api.Call{Path: string(route), Body: []byte(probeBodies[route])}
}

func formCall(route engine.Route, name string, file []byte) api.Call {
	var body bytes.Buffer // it takes every write
	form := multipart.NewWriter(&body)
	part, _ := form.CreateFormFile("file", name)
	_, _ = part.Write(file)
	_ = form.Close()
	return api.Call{Path: string(route), Header: http.Header{"Content-Type": {form.FormDataContentType()}}, Body: body.Bytes()}
}
