package api

import (
	"bytes"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"drayman/internal/config"
	"drayman/internal/core/launch"
)

const shaped = `
models:
  chat:
    url: http://127.0.0.1:1
    aliases: [mini]
    defaults: {top_p: .9, max_tokens: 7, kwargs: {think: false, lang: en}}
    overrides: {seed: 1}
    remove: [top_k, kwargs.debug]
    variants:
      chat:long: {remove: [top_p, kwargs, seed], overrides: {n_predict: 99, stop: END}}
      chat:json: {remove: [top_p, kwargs, max_tokens], defaults: {response_format: {type: json_schema, json_schema: {name: a}}}}
  poet: {url: "http://127.0.0.1:1", system: Rhyme., defaults: {temperature: 1}, variants: {prose: {system: ""}}}
  ears: {url: "http://127.0.0.1:1", defaults: {language: de, prompt: Hallo}, overrides: {temperature: 0}, remove: [x]}
`

func shapedRig(t *testing.T) *rig {
	r := newRig(t, echo)
	var err error
	r.cfg, err = config.Parse("", []byte(shaped))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestParamsReachTheWorker(t *testing.T) {
	r := shapedRig(t)
	for _, c := range [][3]string{
		{chatPath, `{"model":"mini"}`, `{"model":"chat","top_p":0.9,"max_tokens":7,"kwargs":{"think":false,"lang":"en"},"seed":1}`},
		{chatPath, `{"model":"chat","top_p":null,"top_k":1,"TOP_K":2,"Seed":5,"max_completion_tokens":3,"kwargs":{"think":true,"debug":1}}`,
			`{"model":"chat","top_p":0.9,"max_completion_tokens":3,"kwargs":{"think":true,"lang":"en"},"seed":1}`},
		{chatPath, `{"model":"chat:long@batch","max_completion_tokens":3,"n_predict":4}`, `{"model":"chat","max_tokens":99,"stop":"END"}`},
		{"/v1/messages", `{"model":"chat:long","max_tokens":3}`, `{"model":"chat","max_tokens":99,"stop_sequences":["END"]}`},
		{"/v1/responses", `{"model":"chat:long"}`, `{"model":"chat","max_output_tokens":99,"stop":"END"}`},
		{"/infill?model=chat:long", `{}`, `{"model":"chat","n_predict":99,"stop":["END"]}`},
		{"/tokenize", `{"model":"chat","top_k":1}`, `{"model":"chat","top_k":1}`},
		{chatPath, `{"model":"chat:json","response_format":{"type":"text"}}`, `{"model":"chat","response_format":{"type":"text"},"seed":1}`},
		{chatPath, `{"model":"poet","messages":[ {"role":"user"}]}`, `{"model":"poet","messages":[{"role":"system","content":"Rhyme."}, {"role":"user"}],"temperature":1}`},
		{chatPath, `{"model":"poet","messages":[{"role":"developer"}]}`, `{"model":"poet","messages":[{"role":"developer"}],"temperature":1}`},
		{chatPath, `{"model":"prose","messages":[{"role":"user"}]}`, `{"model":"poet","messages":[{"role":"user"}],"temperature":1}`},
		{"/v1/messages/count_tokens", `{"model":"poet"}`, `{"model":"poet","system":"Rhyme."}`},
		{"/v1/responses", `{"model":"poet","input":"a"}`, `{"model":"poet","input":"a","temperature":1,"instructions":"Rhyme."}`},
	} {
		if got := r.do(c[0], c[1]).body; got != c[2] {
			t.Errorf("%s %s\nbecame %s\nwant   %s", c[0], c[1], got, c[2])
		}
	}
	r.expect(r.do("/v1/models", ""), 200, `"id":"chat:long"`, `"id":"prose"`)
	r.expect(r.do("/infill", `{}`), 400, "/infill?model=NAME")
}

func TestAJobKeepsItsVariant(t *testing.T) {
	r := shapedRig(t)
	stored := Call{Path: chatPath, Model: "chat", Body: []byte(`{"model":"chat:long"}`)}
	if ask, err := stored.Ask(r.cfg); err != nil || ask.MaxTokens != 99 || ask.Model != "chat" {
		t.Errorf("the scheduler is asked for %+v, %v", ask, err)
	}
}

func TestParamsOfAForm(t *testing.T) {
	r := shapedRig(t)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for _, field := range [][2]string{{"model", "ears"}, {"language", "fr"}, {"temperature", "1"}, {"x", "1"}} {
		_ = form.WriteField(field[0], field[1]) // a buffer takes everything
	}
	form.Close()
	a := r.do("/v1/audio/transcriptions", body.String(), "Content-Type: "+form.FormDataContentType())
	var got []string
	for parts := multipart.NewReader(strings.NewReader(a.body), form.Boundary()); ; {
		part, err := parts.NextPart()
		if err != nil {
			break
		}
		value, _ := io.ReadAll(part)
		got = append(got, part.FormName()+"="+string(value))
	}
	if want := "model=ears language=fr temperature=0 prompt=Hallo"; strings.Join(got, " ") != want {
		t.Errorf("the worker got %q, want %s", got, want)
	}
}

func TestBareStreamsEnd(t *testing.T) {
	const part, last = `data: {"index":0,"content":"a","stop":false}` + "\n\n", `data: {"index":0,"content":"","stop":true}` + "\n\n"
	for _, engine := range []string{launch.Generic, launch.LlamaCpp} {
		r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
			if send(w, part); req.URL.Path == "/completion" {
				send(w, last)
			}
		})
		r.Turn.Launch.Engine = engine
		if got := r.do("/completions", streamed).body; got != part+last {
			t.Errorf("%s: a whole stream became %q", engine, got)
		}
		r.expect(r.do("/infill", streamed), 200, part+`data: {"error":`)
	}
}
