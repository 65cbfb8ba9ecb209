package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
)

// Ask makes an untimed request: a POST of JSON, or a GET if there is no body. The status is zero if no
// answer came; with any other, an error says that the reply broke off.
func Ask(ctx context.Context, to launch.Endpoint, path string, body map[string]any) (status int, reply []byte, err error) {
	method, data := http.MethodGet, []byte(nil)
	if body != nil {
		method = http.MethodPost
		data, err = json.Marshal(body)
		if err != nil {
			return 0, nil, err
		}
	}
	resp, err := send(ctx, client.For(to), method, path, nil, data)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(resp.Body, client.MaxEvent))
	return resp.StatusCode, reply, err
}

func send(ctx context.Context, server *client.Client, method, path string, header http.Header, body []byte) (*http.Response, error) {
	req, err := server.NewRequest(ctx, method, path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, header)
	req.Header.Set("Content-Type", "application/json")
	return server.Do(req)
}

// maxComplaint bounds how much of a server's error is kept.
const maxComplaint = 200

// Complaint returns the start of the message in an error reply.
func Complaint(body []byte) string {
	text := cmp.Or(gjson.GetBytes(body, "error.message").Str, gjson.GetBytes(body, "message").Str, strings.TrimSpace(string(body)))
	return strings.ToValidUTF8(text[:min(len(text), maxComplaint)], "")
}
