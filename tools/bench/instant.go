package main

import (
	"io"
	"net/http"
	"time"
)

// instantFlag, followed by an address, makes this program a worker that answers at once.
const instantFlag = "--instant-worker"

// scriptedFlag, followed by a script's flags, makes this program a scripted worker.
const scriptedFlag = "--scripted-worker"

const instantReply = `{"id":"chatcmpl-1","object":"chat.completion","created":1700000000,"model":"instant",` +
	`"choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":"Yes: deferred calls run in reverse."}}],` +
	`"usage":{"prompt_tokens":250,"completion_tokens":8,"total_tokens":258}}`

func serveInstant(address string) error {
	server := &http.Server{Addr: address, Handler: http.HandlerFunc(instant), ReadHeaderTimeout: time.Minute}
	return server.ListenAndServe()
}

func instant(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, instantReply) // the client counts what it misses
}
