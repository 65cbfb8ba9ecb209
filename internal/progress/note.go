package progress

// Note tells the user something that is not a task. A Reporter with no Note method of its own
// sees it as a task that ends at once.
func Note(r Reporter, text string) {
	if n, ok := r.(interface{ Note(string) }); ok {
		n.Note(text)
		return
	}
	r.Start(text, 0, 0).End(nil)
}
