package engine

import "testing"

func FuzzForm(f *testing.F) {
	f.Add("--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\nabc\r\n--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nm\r\n--b--\r\n")
	f.Add("--b\r\n\r\nabc")
	f.Fuzz(func(t *testing.T, body string) {
		form, err := ParseForm([]byte(body), "b")
		if err != nil {
			return
		}
		renamed, err := form.withModel("other")
		if err != nil {
			return // refused with a 400
		}
		if again, err := ParseForm(renamed, "b"); err == nil && again.Model != "other" {
			t.Fatalf("the worker would see model %q", again.Model)
		}
	})
}
