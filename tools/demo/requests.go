package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
)

type object = map[string]any

const question = "What is the capital of France?"

var sentences = []string{"A horse pulls the cart.", "The wagon is drawn by a pony.", "Interest rates rose again."}

// request returns the body of a good reply. Without a body of its own it is a GET.
func (d *demo) request(ctx context.Context, path string, body object) (io.ReadCloser, error) {
	method, text := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPost
		text, _ = json.Marshal(body) // plain values always encode
	}
	server := client.For(launch.Endpoint{URL: d.url})
	req, err := server.NewRequest(ctx, method, path, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := server.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		refusal, _ := io.ReadAll(resp.Body)
		return nil, fmt.Errorf("%s: %s: %s", path, resp.Status, gjson.GetBytes(refusal, "error.message"))
	}
	return resp.Body, nil
}

func (d *demo) call(ctx context.Context, path string, body object, into any) error {
	reply, err := d.request(ctx, path, body)
	if err != nil {
		return err
	}
	defer reply.Close()
	return json.NewDecoder(reply).Decode(into)
}

// stream passes on the text of a chat as it comes.
func (d *demo) stream(ctx context.Context, model, prompt string, tokens int, show func(string)) error {
	reply, err := d.request(ctx, "/v1/chat/completions", object{
		"model": model, "stream": true, "temperature": 0, "max_tokens": tokens, "messages": []object{{"role": "user", "content": prompt}},
	})
	if err != nil {
		return err
	}
	defer reply.Close()
	for events := client.NewEvents(reply); ; {
		event, err := events.Next()
		if err != nil {
			return fmt.Errorf("the answer broke off: %w", err)
		} else if string(event.Data) == "[DONE]" {
			return nil
		} else if failure := gjson.GetBytes(event.Data, "error.message"); failure.Exists() {
			return errors.New(failure.Str)
		}
		delta := gjson.GetBytes(event.Data, "choices.0.delta")
		show(delta.Get("reasoning_content").Str + delta.Get("content").Str)
	}
}

// findModels asks what each model is for, since MODEL can be of any kind.
func (d *demo) findModels(ctx context.Context) error {
	var list struct {
		Data []struct {
			ID      string
			Kind    launch.Kind
			AliasOf string `json:"alias_of"`
		}
	}
	if err := d.call(ctx, "/v1/models", nil, &list); err != nil {
		return err
	}
	for _, m := range list.Data {
		switch {
		case m.AliasOf != "":
		case m.Kind == launch.Embedding:
			d.embedder = m.ID
		case m.Kind == launch.Rerank:
			d.reranker = m.ID
		default:
			d.chat = m.ID
		}
	}
	return nil
}

func (d *demo) showAnswer(ctx context.Context) error {
	if d.chat == "" {
		return nil
	}
	heading("Asking " + d.chat)
	fmt.Printf("> %s\n", question)
	defer fmt.Println()
	return d.stream(ctx, d.chat, question, 60, func(text string) { fmt.Print(text) })
}

func (d *demo) showEmbedding(ctx context.Context) error {
	if d.embedder == "" {
		return nil
	}
	heading("Embedding with " + d.embedder + ", on the same port")
	var reply struct {
		Data []struct{ Embedding []float64 }
	}
	if err := d.call(ctx, "/v1/embeddings", object{"model": d.embedder, "input": sentences}, &reply); err != nil {
		return err
	}
	if len(reply.Data) != len(sentences) {
		return fmt.Errorf("got %d embeddings for %d sentences", len(reply.Data), len(sentences))
	}
	first := reply.Data[0].Embedding
	fmt.Printf("%q is %d numbers, which begin %.3f\n", sentences[0], len(first), first[:min(len(first), 4)])
	for i, other := range reply.Data[1:] {
		similarity := 0.0 // the vectors have length 1
		for j, x := range first {
			similarity += x * other.Embedding[j]
		}
		fmt.Printf("  similarity %5.2f to %q\n", similarity, sentences[i+1])
	}
	return nil
}

func (d *demo) showRanking(ctx context.Context) error {
	if d.reranker == "" {
		return nil
	}
	heading("Ranking with " + d.reranker)
	const query = "What pulls the cart?"
	var reply struct {
		Results []struct {
			Index int
			Score float64 `json:"relevance_score"`
		}
	}
	if err := d.call(ctx, "/v1/rerank", object{"model": d.reranker, "query": query, "documents": sentences}, &reply); err != nil {
		return err
	}
	fmt.Printf("> %s\n", query)
	for _, r := range reply.Results {
		fmt.Printf("  %6.2f  %s\n", r.Score, sentences[r.Index])
	}
	return nil
}
