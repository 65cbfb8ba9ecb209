package speech

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"drayman/internal/engine"
	"drayman/internal/engine/kit"
	"drayman/internal/test/testkit"
)

const listing = `Pty Language       Age/Gender VoiceName          File                 Other Languages
 5  chr-US-Qaaa-x-west --/M      Cherokee_          iro/chr
 5  cmn             --/M      Chinese_(Mandarin,_latin_as_English) sit/cmn              (zh-cmn 5)(zh 5)
 5  cmn-latn-pinyin --/M      Chinese_(Mandarin,_latin_as_Pinyin) sit/cmn-Latn-pinyin  (zh-cmn 5)(zh 5)
 2  en-gb           --/M      English_(Great_Britain) gmw/en               (en 2)
 2  en-us           --/M      English_(America)  gmw/en-US            (en 3)
 5  es              --/M      Spanish_(Spain)    roa/es
 5  es-419          --/M      Spanish_(Latin_America) roa/es-419           (es-mx 6)(es 6)
 5  fr-be           --/M      French_(Belgium)   roa/fr-BE            (fr 8)
 5  fr-fr           --/M      French_(France)    roa/fr               (fr 5)
 5  nb              --/M      Norwegian_Bokmål  gmq/nb               (no 5)
`

func TestEspeakGetsTheVoiceAndAllOfTheText(t *testing.T) {
	dir := t.TempDir()
	testkit.Save(t, dir, "voices", []byte(listing))
	program := testkit.Save(t, dir, "espeak-ng", []byte(`#!/bin/sh
cd "${0%/*}"
[ "$1" = --voices ] && exec cat voices
{ printf '%s|' "$*"; cat; } >heard`))
	if err := os.Chmod(program, 0o700); err != nil {
		t.Fatal(err)
	}
	routes, err := startEspeak(t.Context(), kit.Worker{Build: kit.Build{Path: program}})
	if err != nil {
		t.Fatal(err)
	}
	for language, file := range map[string]string{
		"no": "gmq/nb", "es": "roa/es", "es-MX": "roa/es-419", "fr-CA": "roa/fr", "en": "gmw/en-US", "en-GB": "gmw/en",
		"zh-CN": "sit/cmn-Latn-pinyin", "chr-US-Qaaa-x-west": "iro/chr",
	} {
		body := strings.NewReader(`{"input":"cats","voice":"alloy","language":"` + language + `"}`)
		err := routes[engine.Speech](httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", body))
		if heard, _ := os.ReadFile(dir + "/heard"); !strings.HasSuffix(string(heard), "-v "+file+"|cats  ") {
			t.Errorf("%s: espeak-ng got %q (%v)", language, heard, err)
		}
	}
}
