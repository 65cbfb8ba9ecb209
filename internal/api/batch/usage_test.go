package batch

import "testing"

func TestUsageOfEveryRoute(t *testing.T) {
	var u usage
	for _, answer := range []string{
		`{"usage":{"prompt_tokens":10,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":4}}}`,
		`{"usage":{"input_tokens":20,"output_tokens":7,"output_tokens_details":{"reasoning_tokens":3}}}`,
		`{"usage":{"input_tokens":1,"cache_read_input_tokens":9,"output_tokens":2}}`,
		`"RIFF"`,
	} {
		u.add([]byte(answer))
	}
	const want = `{"input_tokens":40,"input_tokens_details":{"cached_tokens":13},"output_tokens":14,"output_tokens_details":{"reasoning_tokens":3},"total_tokens":54}`
	if got := encode(u); got != want {
		t.Errorf("got %s", got)
	}
}
