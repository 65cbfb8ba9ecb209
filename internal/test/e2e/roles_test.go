package e2e

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/engine/audio"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/model/library/librarytest"
	"drayman/internal/test/testkit"
)

// rolesServer is for tests of the real engines beyond llama.cpp, which `make test-all` asks for.
func rolesServer(t *testing.T) *server {
	if os.Getenv("DRAYMAN_TEST_ROLES") == "" {
		t.Skip("installs engines and pulls models; `make test-all` runs it")
	}
	return newServer(t)
}

// engine installs an engine, and configures a model on it.
func (s *server) engine(name, source string, more ...string) object {
	s.Helper()
	e, _ := catalog.KitSpec(name)
	if _, err := exec.LookPath(name); name == "espeak-ng" && err != nil {
		s.Skip("espeak-ng is not on PATH, and only the system's package manager has it")
	}
	build, err := e.Install(s.Context(), kit.Options{DataDir: testkit.DataDir(s)})
	s.must(err)
	m := object{"engine": name, "engine_path": build.Path, "aliases": append([]string{}, more...)}
	if source != "" {
		m["source"] = librarytest.Real(s, source).Path
	}
	return m
}

func (s *server) fixture(name string) []byte {
	data, err := os.ReadFile("testdata/" + name)
	s.must(err)
	return data
}

func TestRoleOCR(t *testing.T) {
	for _, engine := range []string{"rapidocr", "tesseract"} {
		t.Run(engine, func(t *testing.T) {
			s := rolesServer(t)
			model := s.engine(engine, "", "ocr-det")
			// A setting that is one of a list, and the name of a config file, each need care on their way.
			model["args"] = map[string][]string{"rapidocr": {"Det.engine_type=onnxruntime"}, "tesseract": {"quiet"}}[engine]
			s.serve(object{"ocr-rec": model}, nil)
			const text = "The horse pulls the cart\n今天下午三点开会"
			page := object{"image_base64": s.fixture("page.png"), "page": 7, "page_count": nil, "dpi": 200}
			page["input"], page["x"] = object{"page": 7}, object{"page": 7}
			out := s.task("kb.document.ocr_recognize", page).Get("outputs")
			s.equal("text", out.Get("text").Str, text)
			s.equal("page", out.Get("[status,pages.#,pages.0.page_index,error]").Raw, `["ok",1,7]`)
			s.equal("the page's text", out.Get("pages.0.text").Str, text)
			found := s.task("kb.document.ocr_detect", object{"file_base64": s.fixture("page.jpg")}).Get("outputs")
			for _, lines := range []gjson.Result{out.Get("lines"), found.Get("lines")} {
				s.equal("lines", lines.Get("#").Int(), int64(2))
				// The second line was drawn from 60,130 to 380,175.
				b := lines.Get("1.bbox")
				x, y := int(b.Get("x").Int()), int(b.Get("y").Int())
				box := image.Rect(x, y, x+int(b.Get("w").Int()), y+int(b.Get("h").Int()))
				if !box.In(image.Rect(40, 115, 400, 195)) || !image.Rect(75, 145, 365, 165).In(box) {
					s.Errorf("the second line is at %v", box)
				}
			}
			r := s.post("/v1/ocr", object{"model": "ocr-rec", "file_base64": s.fixture("pages.pdf")}, nil)
			s.contains(gjson.Get(r.body, "pages.0.text").Str, "The horse pulls the cart\n今天下午三点")
			s.equal("the second page", gjson.Get(r.body, "pages.1.text").Str, "Second page")
			for _, bad := range [][]byte{[]byte("plain text"), s.fixture("page.png")[:200], []byte("%PDF-1.4 and no more")} {
				j := s.follow(s.post("/kb/tasks/kb.document.ocr_recognize", object{"file_base64": bad}, nil), "kb.document.ocr_recognize")
				s.contains(j.Get("error").Str, "unsupported_payload")
			}
			s.smallFilesStaySmall("ocr-rec")
			s.equal("loads", s.about("ocr-rec", "loads").Int(), int64(1))
		})
	}
}

func TestRoleSpeechIsReadBack(t *testing.T) {
	s := rolesServer(t)
	whisper := s.engine("whisper.cpp", "hf:openai/whisper-tiny:Q8_0")
	whisper["args"] = "--threads 1 --audio-ctx 384 --no-flash-attn" // so that the tests can share the cores
	s.serve(object{"tts-default": s.engine("piper", "hf:rhasspy/piper-voices:en_US-ljspeech-medium"), "asr-whisper": whisper}, nil)
	wav := s.exactWAV(s.task("kb.speech.synthesize", object{"text": "The weather is very good today.", "language": "en-US", "voice": "auto", "speed": 1}))
	heard := s.task("kb.meeting.asr_frontend", object{"filename": "a.wav", "file_base64": wav}).Get("outputs")
	s.contains(strings.ToLower(heard.Get("text").Str), "weather is very good")
	s.equal("language", heard.Get("language").Str, "en")
	s.equal("a segment within the sound", heard.Get("segments.0.end_sec").Float() > 0 && heard.Get("duration_sec").Float() < 5, true)
	s.contains(s.follow(s.post("/kb/tasks/kb.speech.synthesize", object{"text": "你好"}, nil), "kb.speech.synthesize").Get("error").Str, "speaks en")

	resp, err := s.sdk().Audio.Speech.New(t.Context(), openai.AudioSpeechNewParams{Model: "tts-default", Input: "Thank you for the music.", ResponseFormat: "wav"})
	s.must(err)
	defer resp.Body.Close()
	wav, err = io.ReadAll(resp.Body)
	s.must(err)
	said, err := s.sdk().Audio.Transcriptions.New(t.Context(), openai.AudioTranscriptionNewParams{
		Model: "asr-whisper", File: openai.File(bytes.NewReader(wav), "a.wav", "audio/wav"), Language: openai.String("en"),
	})
	s.must(err)
	s.contains(strings.ToLower(said.Text), "thank you for the music")
}

func TestRoleEspeak(t *testing.T) {
	s := rolesServer(t)
	s.serve(object{"tts-default": s.engine("espeak-ng", "")}, nil)
	say := func(text string, speed float64) audio.Clip {
		clip, err := audio.ReadWAV(s.exactWAV(s.task("kb.speech.synthesize", object{"text": text, "speed": speed})))
		s.must(err)
		s.equal(text+" is heard", slices.ContainsFunc(clip.Samples, func(sample int16) bool { return max(int(sample), -int(sample)) > math.MaxInt16/10 }), true)
		return clip
	}
	s.equal("speed counts", say("-w out.wav is only text", 0.5).Millis() > 2*say("-w out.wav is only text", 2).Millis(), true)
	// An English voice would say "Chinese letter" eight times.
	s.equal("Chinese is spoken", say("今天下午三点开会", 1).Millis() < 4000, true)
}

func TestRoleRetrieval(t *testing.T) {
	s := rolesServer(t)
	s.serve(object{
		"embedding-int8": s.llama(librarytest.Real(t, "hf:sentence-transformers/all-MiniLM-L6-v2").Path, object{"replicas": 2}),
		"reranker-int8":  s.llama(librarytest.Real(t, "hf:cross-encoder/ms-marco-MiniLM-L6-v2").Path, nil),
	}, nil)
	for query, documents := range map[string][]string{
		"What do horses eat?": {"Paris is in France.", "Hay and oats are good food for a horse.", "Interest rates rose."},
		"中国的首都":               {"山上有大风和白花", "北京是中国的首都", "小明一年学三本书"},
	} {
		ranked := s.task("kb.query.rerank", object{"query": query, "documents": documents})
		s.equal(query+" reranked", ranked.Get("outputs.results.0.index").Raw, "1")
		var vectors [][]float64
		for _, v := range s.task("kb.query.embed", object{"input": append(documents, query)}).Get("outputs.data.#.embedding").Array() {
			var vector []float64
			for _, x := range v.Array() {
				vector = append(vector, x.Num)
			}
			vectors = append(vectors, vector)
		}
		s.equal(query+" is nearest", dot(vectors[3], vectors[1]) > max(dot(vectors[3], vectors[0]), dot(vectors[3], vectors[2])), true)
	}
}

func TestSoakVision(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("takes minutes on a build without AVX; `make soak` runs it")
	}
	s := newServer(t)
	weights := librarytest.Real(t, "hf:HuggingFaceTB/SmolVLM-256M-Instruct:Q8_0")
	s.serve(object{"vlm": s.llama(weights.Path, object{"projector": weights.Projector, "context": 2048, "args": "--flash-attn off"})}, nil)
	// A strip is cut into few tiles.
	picture := image.NewRGBA(image.Rect(0, 0, 256, 64))
	draw.Draw(picture, picture.Rect, image.NewUniform(color.RGBA{R: 255, A: 255}), image.Point{}, draw.Src)
	var file bytes.Buffer
	s.must(png.Encode(&file, picture))
	j := s.task("kb.query.vlm_extract", object{"prompt": "What color is this image?", "image_base64": file.Bytes(), "max_output_tokens": 12, "temperature": 0})
	s.contains(strings.ToLower(j.Get("outputs.choices.0.message.content").Str), "red")
}
