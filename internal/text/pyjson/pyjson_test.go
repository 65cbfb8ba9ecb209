package pyjson

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var known = map[string]string{
	`{"b":[1,true,null,{}],"a":[],"b":{"y":1,"x":2}}`:   `{"a": [], "b": {"x": 2, "y": 1}}`,
	`"<é\/😀>\u007f\u0001\n\"\\&"`:                       `"<\u00e9/\ud83d\ude00>\u007f\u0001\n\"\\&"`,
	`["\ud800","\ud800\u0041","\uDC00\uD83D\uDE00"]`:    `["\ud800", "\ud800A", "\udc00\ud83d\ude00"]`,
	`{"😀":1,"\uffff":2,"":3}`:                           `{"": 3, "\uffff": 2, "\ud83d\ude00": 1}`,
	`[-0,-0.0,3,3.0,1E2,1e15,1e16,0.0001,0.00001,1.50]`: `[0, -0.0, 3, 3.0, 100.0, 1000000000000000.0, 1e+16, 0.0001, 1e-05, 1.5]`,
	`[123456789012345678901234567890,1e400,-1e400]`:     `[123456789012345678901234567890, Infinity, -Infinity]`,
}

func TestDumps(t *testing.T) {
	for text, want := range known {
		if got, err := Dumps(json.RawMessage(text)); string(got) != want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
	if got, err := SHA256([]string{"python3"}); got != "fe4a3cce7860df689ab93e0ba5af925c9a4e7eb8b1d2eaf2a363feea338dc95b" || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
	if got, err := Dumps(json.RawMessage(`["\u12"`)); err == nil {
		t.Errorf("a broken document gave %s", got)
	}
}

func TestAgainstPython(t *testing.T) {
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Skip("there is no python3")
	}
	documents, random := slices.Sorted(maps.Keys(known)), rand.New(rand.NewPCG(1, 2))
	word := func() []byte {
		text, _ := json.Marshal(string([]rune{random.Int32N(0x100), random.Int32N(0x10000), random.Int32N(0x110000)}[random.IntN(3):]))
		return text
	}
	for range 2000 {
		anyFloat := math.Float64frombits(random.Uint64N(0x7ff << 52))
		documents = append(documents, fmt.Sprintf(`{%s: [%.17e, %g, %d], %s: %s, "\u%04x\u%04X": null}`, word(), anyFloat,
			random.NormFloat64()*math.Pow10(random.IntN(30)-10), random.Int64(), word(), word(), 0xd700+random.IntN(0xa00), 0xd700+random.IntN(0xa00)))
	}
	cmd := exec.CommandContext(t.Context(), python, "-c", "import json, sys\nfor line in sys.stdin.buffer: print(json.dumps(json.loads(line), sort_keys=True))")
	cmd.Stdin = strings.NewReader(strings.Join(documents, "\n"))
	out, err := cmd.CombinedOutput()
	want := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(want) != len(documents) {
		t.Fatalf("%v: %s", err, want[len(want)-1])
	}
	for i, text := range documents {
		if got, err := Dumps(json.RawMessage(text)); string(got) != want[i] || err != nil {
			t.Errorf("%s: got %s, %v; Python writes %s", text, got, err, want[i])
		}
	}
}
