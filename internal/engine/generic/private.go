package generic

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"

	"github.com/tidwall/gjson"

	"drayman/internal/client"
	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/ticket"
)

// maxModelList bounds how much of a server's list of models is read.
const maxModelList = 1 << 20

// server is what has been found out about a worker in order to keep the prompts of API keys apart.
type server struct {
	llama ticket.Session // set if it is a llama-server
	salts bool           // it has a prompt cache for each cache_salt
}

// identify asks the worker once what it is. Each of the known servers names itself as the owner of its models.
func (s *session) identify(ctx context.Context, llama engine.Engine) (*server, error) {
	if known := s.server.Load(); known != nil {
		return known, nil
	}
	worker := client.For(s.worker.Endpoint)
	get, err := worker.NewRequest(ctx, http.MethodGet, "/v1/models", nil)
	if err != nil {
		return nil, err
	}
	resp, err := worker.Do(get)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	list, err := io.ReadAll(io.LimitReader(resp.Body, maxModelList))
	if err != nil {
		return nil, err
	}
	found := &server{}
	switch gjson.GetBytes(list, "data.0.owned_by").Str {
	case "llamacpp":
		found.llama = llama.Attach(ctx, s.worker)
	case "vllm", "sglang":
		found.salts = true
	}
	if resp.StatusCode >= http.StatusInternalServerError { // it may answer the next time
		return found, nil
	}
	s.server.CompareAndSwap(nil, found)
	return s.server.Load(), nil
}

// saltSecret keeps callers from working out each other's salts.
var saltSecret = rand.Text()

// salted returns the request with its key's cache_salt, which replaces any that the caller sent.
func salted(req *engine.Request, key string) *engine.Request {
	mac := hmac.New(sha256.New, []byte(saltSecret))
	mac.Write([]byte(key))
	salt := rawjson.Edit{Key: "cache_salt", Value: rawjson.Quote(hex.EncodeToString(mac.Sum(nil)))}
	copied := *req
	copied.JSON = req.JSON.Edited(salt)
	if req.ChatErr == nil && !req.Route.Bare() {
		copied.Chat = req.Chat.With(salt)
	}
	return &copied
}
