package sdktest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
)

func TestEachKeyHasItsOwnCacheSalt(t *testing.T) {
	for _, owner := range []string{"vllm", "sglang", "someone"} {
		var path, salt string
		worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if r.Method == http.MethodGet {
				fmt.Fprintf(w, `{"data":[{"owned_by":%q}]}`, owner)
				return
			}
			body, _ := io.ReadAll(r.Body)
			path, salt = r.URL.Path, gjson.GetBytes(body, "cache_salt").Str
			if gjson.GetBytes(body, "stream").Bool() {
				fmt.Fprint(w, `data: {"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}`+"\n\n")
				return
			}
			fmt.Fprint(w, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}`)
		}))
		t.Cleanup(worker.Close)
		f := serve(t, launch.Generic, launch.Endpoint{URL: worker.URL})
		saltOf := func(secret, route string) string {
			f.secret = secret
			status, reply := f.post(t, route, `{"cache_salt":"mine","max_tokens":1,`+says("hi")+`}`)
			if <-f.node.Results; status != http.StatusOK {
				t.Fatal(reply)
			}
			return salt
		}
		first, second := saltOf("secret", chatPath), saltOf("other", chatPath)
		again := saltOf("secret", "/v1/messages")
		if owner == "someone" {
			if first != "mine" || path != "/v1/messages" {
				t.Errorf("an unknown server got the salt %q, and Messages at %s", first, path)
			}
			continue
		}
		if len(first) < 32 || first == second || again != first || path != chatPath {
			t.Errorf("%s got the salts %q, %q and %q, the last at %s", owner, first, second, again, path)
		}
		delete(f.config.Keys, "o")
		if got := saltOf("secret", "/v1/messages"); got != "mine" || path != "/v1/messages" {
			t.Errorf("with one key, %s got the salt %q at %s", owner, got, path)
		}
	}
}
