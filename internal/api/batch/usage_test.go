package batch

import "testing"

func TestUsageOfEveryRoute(t *testing.T) {
	var u usage
	for _, answer := range []string{
		`{"usage":{"prompt_tokens":10,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":4}}}`,
		`{"usage":{"input_tokens":20,"output_tokens":7,"output_tokens_details":{"reasoning_tokens":3}}}`,
		`{"usage":{"input_tokens":1,"cache_read_input_tokens":9,"output_tokens":2}}`,
		`{"usage":{"input_tokens":1,"cache_creation_input_tokens":99}}`,
		`{"timings":{"prompt_n":900,"cache_n":100,"predicted_n":1000}}`,
		`"RIFF"`,
	} {
		u.add([]byte(answer))
	}
	const want = `{"input_tokens":1140,"input_tokens_details":{"cached_tokens":113},"output_tokens":1014,"output_tokens_details":{"reasoning_tokens":3},"total_tokens":2154}`
	if got := encode(u); got != want {
		t.Errorf("got %s", got)
	}
}
