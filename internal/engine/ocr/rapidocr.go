package ocr

import (
	"context"
	_ "embed"

	"drayman/internal/core/launch"
	"drayman/internal/engine/kit"
	"drayman/internal/text/size"
)

//go:embed rapidocr_helper.py
var rapidScript []byte

// RapidOCR runs PP-OCR, whose models for Chinese and English come inside its package, on ONNX Runtime.
var RapidOCR = kit.Spec{
	Name: launch.RapidOCR, Kind: launch.OCR,
	Runtime: kit.Python{
		Packages: []string{"rapidocr==3.10.0", "onnxruntime==1.32.0", "pypdfium2==5.15.2"},
		Check:    "import onnxruntime, pypdfium2; from rapidocr import RapidOCR", Script: rapidScript,
	},
	Memory: func(int64) int64 { return 700 * size.MiB },
	Start: func(ctx context.Context, w kit.Worker) (kit.Routes, error) {
		helper, err := kit.StartHelper(ctx, w.Build, w.Args...)
		return routes(launch.RapidOCR, func(ctx context.Context, d document, page int) (Page, int, error) {
			var reply struct {
				Page
				Pages int
			}
			err := helper.Call(ctx, map[string]any{
				"file": d.file, "pdf": d.pdf, "page": page, "dpi": d.dpi, "longest": LongestSide, "detect": d.mode == Detect,
			}, &reply)
			return reply.Page, reply.Pages, err
		}), err
	},
}
