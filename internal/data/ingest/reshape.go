package ingest

import (
	"cmp"
	"fmt"

	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/engine/dataset"
)

// maxChannels is the largest number of channels in an image: three colours and transparency.
const maxChannels = 4

// imageShape returns the shape of a layout's rows, if they are images.
func imageShape(l *dataset.Layout) (shape picture.Shape, ok bool) {
	if l.Storage != dataset.Pixels || len(l.Shape) != 3 {
		return shape, false
	}
	return picture.Shape{Channels: l.Shape[0], Height: l.Shape[1], Width: l.Shape[2]}, true
}

// wantedShape returns the image shape s as changed by the resize and channels options.
func (r *reading) wantedShape(s picture.Shape) picture.Shape {
	if size := r.Spec.GetResize(); len(size) > 0 {
		s.Height, s.Width = int(size[0]), int(size[1])
	}
	s.Channels = cmp.Or(int(r.Spec.GetChannels()), s.Channels)
	return s
}

// reshape returns the source's layout and streams with the resize and channels options applied. It works on images
// from any format.
func (r *reading) reshape(src *source) (dataset.Layout, [dataset.Test + 1]rowStream, error) {
	layout, streams := src.layout, src.splits
	from, isImage := imageShape(&layout)
	to := r.wantedShape(from)
	if to == from {
		return layout, streams, nil
	} else if !isImage || to.Channels != from.Channels && from.Channels > maxChannels {
		option := "resize"
		if r.Spec.Channels != nil {
			option = "channels"
		}
		return layout, streams, fmt.Errorf("%s applies to grey or colour images of bytes, "+
			"and these rows are %s of shape %v; remove it", option, layout.Storage, layout.Shape)
	}
	layout.Shape = []int{to.Channels, to.Height, to.Width}
	if err := layout.Validate(); err != nil {
		return layout, streams, fmt.Errorf("%w; lower resize", err)
	}
	for split, s := range streams {
		if s.each != nil {
			streams[split].each = func(emit func([]byte) error) error {
				resized := make([]byte, layout.RowBytes())
				return s.each(func(row []byte) error {
					picture.Convert(resized, to, row, from)
					copy(resized[to.Bytes():], row[from.Bytes():])
					return emit(resized)
				})
			}
		}
	}
	return layout, streams, nil
}
