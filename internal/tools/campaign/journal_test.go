package campaign_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"drayman/internal/tools/campaign"
)

func journalLine(id, repo, card, status string) string {
	return fmt.Sprintf(`{"intentId":%q,"repoId":%q,"targetGpu":%q,"framework":"vllm","status":%q,"taskId":null,"createdAt":"2026-10-17T01:02:03.456789+00:00","extra":"<kept>"}`+"\n",
		id, repo, card, status)
}

func TestImport(t *testing.T) {
	one, two := journalLine("1", "org/模型", "a", "duplicate"), journalLine("2", "org/b", "a", "a_new_status")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(one + two)
	w := newWorld(t, openStore(t), 0)
	for name, c := range map[string]struct{ text, warning, err string }{
		"plain":            {text: one + two},
		"windows":          {text: "\ufeff" + strings.ReplaceAll(one+"\n  "+two, "\n", "\r\n")},
		"utf-16":           {text: wide},
		"repeated":         {text: one + two + one},
		"pasted":           {text: "Files\nx.jsonl\n\n311 lines\n" + one + two + "Footer\n", warning: "passed over: 4"},
		"torn":             {text: one + two + one[:50], warning: "j:3: passed over: the line is cut short"},
		"torn in a letter": {text: one + two + one[:strings.Index(one, "模")+1], warning: "j:3:"},
		"torn, then zeros": {text: one + two + one[:9] + "\x00\x00\x00", warning: "j:3:"},
		"torn in between":  {text: one + one[:50] + "\n" + two, err: "j:2: the line is cut short"},
		"two in one":       {text: one + strings.TrimSpace(two) + one, err: "j:2: the line is not one JSON object"},
		"text in between":  {text: one + "oops\n" + two, err: "j:2:"},
		"no id":            {text: one + journalLine("", "org/b", "a", "x"), err: "j:2: intentId is missing"},
		"wrong type":       {text: strings.Replace(one, `"a"`, "7", 1), err: "j:1: targetGpu cannot be a JSON number"},
		"wrong time":       {text: strings.Replace(one, "2026-10-17", "17/10/2026", 1), err: "j:1: createdAt is"},
		"newer":            {text: strings.Replace(one, `"extra"`, `"drayman":{"version":2},"extra"`, 1), err: "a newer drayman"},
		"empty":            {err: "has no intents"},
	} {
		_, err := w.db.Exec("DELETE FROM campaign_intents")
		must(t, err)
		result, err := w.store().Import(t.Context(), "x", "j", strings.NewReader(c.text), false)
		var out bytes.Buffer
		must(t, w.store().Export(t.Context(), "", "", &out))
		if c.err != "" {
			if err == nil || !strings.Contains(err.Error(), c.err) || out.Len() > 0 {
				t.Errorf("%s: %v, and %q stored; want %q", name, err, out.String(), c.err)
			}
		} else if warned := strings.Join(result.Warnings, "\n"); err != nil || out.String() != one+two || !strings.Contains(warned, c.warning) || c.warning == "" && warned != "" {
			t.Errorf("%s: %v, %+v\n%s", name, err, result, out.String())
		}
	}
}

func TestImportKeepsTheNewerOfTwoVersions(t *testing.T) {
	w := newWorld(t, openStore(t), 0)
	old := journalLine("1", "org/a", "a", "pending")
	newer := strings.NewReplacer("pending", "recovered_active", "null", `9007199254740993,"reconciledAt":"2026-10-18 00:00:00+0800","safeConfigVector":{"gpuNum":"2","maxModelLen":4096.0}`).Replace(old)
	for _, text := range []string{old, "{bad\n" + newer, old} {
		_, err := w.store().Import(t.Context(), "x", "j", strings.NewReader(text), true)
		must(t, err)
	}
	if got := w.intents(); len(got) != 1 || got[0].Status != campaign.RecoveredActive || got[0].Task != "9007199254740993" || got[0].GPUs != 2 || got[0].Context != 4096 {
		t.Errorf("%+v", got)
	}
}
