package llamacpp

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"drayman/internal/core/chat"
)

var schemaCases = []adaptCase{
	{given: `{ "type": "object", "properties": { "b": {"const": null}, "a": {"$ref": "#/$defs/A"} }, "$defs": {"A": {"type": "integer", "minimum": -9007199254740991}} }`},
	{given: `{"type":"string","format":null,"enum":null,"maxLength":3.0}`, want: `{"type":"string","maxLength":3}`},
	{given: `{"properties":{"a":true,"b":{},"c":false},"additionalProperties":{}}`, want: `{"properties":{"a":` + anyValue + `,"b":` + anyValue + `},"additionalProperties":true}`},
	{given: `{"properties":{"é":{"const":1}},"additionalProperties":true}`, want: `{"properties":{"é":{"const":1}},"additionalProperties":false}`},
	{given: `{"required":["a"]}`, want: `{"required":["a"],"properties":{"a":` + anyValue + `},"additionalProperties":true}`},
	{given: `{"prefixItems":[true],"items":false}`, want: `{"prefixItems":[` + anyValue + `]}`},
	{given: `{"anyOf":[{"not": {}},{"type":"null"}]}`, want: `{"anyOf":[{"type":"null"}]}`},
	{given: `{"type":"string","anyOf":[{"format":"date"}]}`, want: `{"type":"string","anyOf":[{"format":"date","type":"string"}]}`},
	{given: `{"items":{"title":"a","allOf":[{"$ref":"#/$defs/A"}]},"$defs":{}}`, want: `{"items":{"title":"a","$ref":"#/$defs/A"},"$defs":{}}`},
	{given: `{"allOf":[{"type":"integer"},{"minimum":1}]}`, want: `{"type":"integer","minimum":1}`},
	{given: `{"allOf":[{"pattern":"^a$"},{"pattern":"^b$"}]}`, want: `{"pattern":"^a$"}`, ignored: "allOf"},
	{given: `{"$ref":"#/$defs/A","$defs":{"A":{"type":"null"}}}`, want: `{"$defs":{"A":{"type":"null"}},"type":"null"}`},
	{given: `{"items":{"$ref":"#"}}`, want: `{"items":{"$ref":"#/$defs/copy-1"},"$defs":{"copy-1":{"items":{"$ref":"#/$defs/copy-1"}}}}`},
	{given: `{"type":"string","maxLength":524288}`, want: `{"type":"string"}`, ignored: "maxLength"},
	{given: `{"type":"integer","minimum":0.5,"maximum":1e300}`, want: `{"type":"integer","minimum":1}`},
	{given: `{"type":"integer","maximum":3,"exclusiveMaximum":true}`, want: `{"type":"integer","maximum":2}`},
	{given: `{"type":"integer","minimum":0,"exclusiveMinimum":4}`, want: `{"type":"integer","minimum":5}`},
	{given: `{"type":"number","maximum":1,"multipleOf":0.5}`, ignored: "maximum multipleOf"},
	{given: `{"type":"string","format":"email"}`, ignored: "format"},
	{given: `{"type":"string","pattern":"(a)\\1"}`, want: `{"type":"string"}`, ignored: "pattern"},
	{given: `{"pattern":"^(?!a[)])b$","minLength":1}`, want: `{"pattern":"^b$","minLength":1}`, ignored: "pattern minLength"},
	{given: `{"minLength":3,"maxLength":2}`, refused: "`minLength` is above `maxLength`"},
	{given: `{"allOf":[{"minItems":3},{"maxItems":2}]}`, refused: "`minItems` is above `maxItems`"},
	{given: `{"items":{"$ref":"#/x"},"x":{"minLength":3,"maxLength":2}}`, refused: "`minLength` is above `maxLength`"},
	{given: `{"maxLength":-1}`, refused: "`maxLength`"},
	{given: `{"minLength":true,"maxLength":0}`, refused: "`minLength` must be a whole number"},
	{given: `{"type":"integer","exclusiveMinimum":1,"exclusiveMaximum":2}`, refused: "no integer lies between"},
	{given: `{"enum":[]}`, refused: "`enum` allows no value"},
	{given: `{"items":{"$ref":"https://127.0.0.1/a"}}`, refused: "nothing is fetched"},
	{given: `{"items":{"$ref":"#/a"}}`, refused: "points to nothing"},
	{given: `{"allOf":[{"$ref":"#"},{"$ref":"#"}]}`, refused: "includes itself"},
}

func TestSchema(t *testing.T) {
	for _, c := range schemaCases {
		c.given = `"json_schema":` + c.given
		if c.want != "" {
			c.want = `"json_schema":` + c.want
		}
		if c.ignored != "" {
			c.ignored = "json_schema." + strings.ReplaceAll(c.ignored, " ", " json_schema.")
		}
		got, err := adaptText(requestOf(t, c.given))
		c.check(t, got, err)
	}
}

func TestToolsDoNotShareADefinitionByName(t *testing.T) {
	const tool = `{"function":{"name":"a","parameters":{"items":{"$ref":"#/$defs/A"},"$defs":{"A":{"const":%d}}}}}`
	got, err := adapt(requestOf(t, fmt.Sprintf(`"tools":[`+tool+`,`+tool+`,`+tool+`]`, 1, 1, 2)), always(callingTemplate))
	references := got.Body.Get("tools").Get("#.function.parameters.items.$ref").Raw
	if err != nil || references != `["#/$defs/A","#/$defs/A","#/$defs/copy-1"]` || !strings.Contains(string(got.Body.Bytes()), `"copy-1":{"const":2}`) {
		t.Errorf("got %s, %v", got.Body.Bytes(), err)
	}
}

func TestOnlyAStrictToolNamesWhatIsNotEnforced(t *testing.T) {
	for strict, want := range map[bool]string{false: "", true: "tools.uniqueItems"} {
		fields := fmt.Sprintf(`"tools":[{"function":{"name":"a","strict":%t,"parameters":{"uniqueItems":true}}}]`, strict)
		if got, err := adapt(requestOf(t, fields), always(callingTemplate)); err != nil || strings.Join(got.Ignored, " ") != want {
			t.Errorf("strict %t: got %q, %v", strict, got.Ignored, err)
		}
	}
}

func TestRewritePattern(t *testing.T) {
	for given, want := range map[string]string{
		`^B`:                 `^B` + anyText + `$`,
		``:                   `^` + anyText + `$`,
		`^a|b$`:              `^(a` + anyText + `|` + anyText + `b)$`,
		`^wf_[a-z0-9-]{6,}$`: `^wf_[\x2D0-9a-z]{6,}$`,
		`^\d+?\.?\/$`:        `^[0-9]+([.])?/$`,
		`^"\u00e9[Aa]$`:      `^([\\]["])[é][Aa]$`,
		`^[^a]$`:             `^([^\x00-\x1F"\\a]|[\\]["\\bfnrt])$`,
		`^\x00$`:             ``,
		`(`:                  ``,
	} {
		if got, exact := rewritePattern(given); got != want || exact != (want != "") {
			t.Errorf("%s: got %s (exact: %t), want %s", given, got, exact, want)
		}
	}
}

// A string fits a pattern exactly if its JSON form fits the rewritten one.
func TestRewrittenPatternMeansTheSame(t *testing.T) {
	pieces := []string{"a", "B", `"`, `\\`, `\n`, "é", "-", `\.`, `\d`, `\w`, `\s`, ".", `[^a]`, `[\]^-]`, "|", "(a|B)", "*", "+", "?", "{2}", "^", "$"}
	rapid.Check(t, func(t *rapid.T) {
		given := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 6).Draw(t, "pattern"), "")
		original, err := regexp.Compile(given)
		rewritten, exact := rewritePattern(given)
		if err != nil || !exact {
			t.Skip()
		}
		re := regexp.MustCompile(rewritten)
		texts := rapid.StringOfN(rapid.RuneFrom([]rune("aB\"\\\né-.1 ]")), 0, 4, -1)
		for _, text := range rapid.SliceOfN(texts, 30, 30).Draw(t, "texts") {
			quoted := chat.Marshal(text)
			if re.Match(quoted[1:len(quoted)-1]) != original.MatchString(text) {
				t.Fatalf("%s and %s disagree on %s", given, rewritten, quoted)
			}
			if re.MatchString(text) && !json.Valid([]byte(`"`+text+`"`)) {
				t.Fatalf("%s lets the model write %s", rewritten, text)
			}
		}
	})
}
