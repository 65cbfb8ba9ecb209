package llamacpp

import "drayman/internal/chat"

// adapt rewrites a chat completion so that llama-server does what its fields ask for. It calls probe only if
// the request depends on the chat template.
func adapt(req chat.Request, probe func() (template, error)) (chat.Request, error) {
	req = withoutNulls(req)
	folded, changed := req.FoldSystem()
	if !changed {
		return req, nil
	}
	t, err := probe()
	if err != nil || t.laterSystem {
		return req, err
	}
	return folded, nil
}

// adaptText is adapt for a text completion.
func adaptText(req chat.Request) (chat.Request, error) { return withoutNulls(req), nil }

func withoutNulls(req chat.Request) chat.Request {
	req.Body = req.Body.Without(func(key string) bool { return !req.Has(key) })
	return req
}
