package llamacpp

import (
	"testing"

	"github.com/tidwall/gjson"
)

func TestResponseEventsGetTheirPositions(t *testing.T) {
	var n numbering
	for _, c := range []struct{ event, want string }{
		{`{"type":"response.created","response":{"id":"r"}}`, `[0,[]]`},
		{`{"type":"response.output_item.added","item":{"id":"rs_1"}}`, `[1,0]`},
		{`{"type":"response.output_item.added","item":{"id":"msg_1"}}`, `[2,1]`},
		{`{"type":"response.output_text.delta","item_id":"msg_1"}`, `[3,1,0]`},
		{`{"type":"response.output_item.added","item":{"call_id":"fc_1"}}`, `[4,2]`},
		{`{"type":"response.output_item.done","item":{"id":"rs_1"}}`, `[5,0]`},
		{`{"type":"response.output_text.done","item_id":"msg_1","output_index":7,"sequence_number":9}`, `[9,7,0]`},
	} {
		got := gjson.GetBytes(n.number([]byte(c.event)), "[sequence_number,output_index,content_index,response.output]").Raw
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.event, got, c.want)
		}
	}
}
