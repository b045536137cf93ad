package ingest

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// Images are decoded in parallel, one batch at a time. A batch ends when it reaches batchPixels source pixels,
// batchBytes of decoded rows, or batchImages images for each CPU.
const (
	batchPixels = 16 << 20
	batchBytes  = 16 << 20
	batchImages = 16
)

// An example is an image file with a valid header, together with its class and its number of pixels.
type example struct {
	file          *unpack.File
	class, pixels int32
}

// An imageSurvey collects what the headers of all images say, before any image is decoded.
type imageSurvey struct {
	examples   [dataset.Test + 1][]example
	counts     map[[2]int]int // the number of images of each height and width
	instances  []string       // one example of each of the first two sizes, for an error message
	channels   int
	total      int
	unreadable []unpack.File
}

func (r *reading) openImages(files []unpack.File) (*source, error) {
	splits, err := classFolders(files)
	if err != nil {
		return nil, err
	}
	classes := slices.Sorted(maps.Keys(splits[dataset.Train]))
	survey := &imageSurvey{counts: map[[2]int]int{}}
	strays := len(files)
	for split, folders := range splits {
		for _, name := range slices.Sorted(maps.Keys(folders)) {
			class, found := slices.BinarySearch(classes, name)
			if !found {
				return nil, fmt.Errorf("%s is a class that has no training images%s; rename or remove it",
					folders[name].path, nearClass(name, classes))
			} else if !utf8.ValidString(name) {
				return nil, fmt.Errorf("the name of the class %q is not UTF-8; rename its folder", name)
			}
			for i := range folders[name].files {
				if f := &folders[name].files[i]; isImage(*f) {
					strays--
					e := example{file: f, class: int32(class)}
					if err := r.surveyImage(survey, split, e, len(files)); err != nil {
						return nil, err
					}
				}
			}
		}
	}
	if strays > 0 || len(survey.unreadable) > 0 {
		lost := append(strayData(files, survey), survey.unreadable...)
		const remedy = "convert them to PNG or JPEG in their class's folder, or move them away"
		beside := fmt.Sprintf("beside %d images", survey.total)
		if err := r.checkPassedOver(lost, survey.total, beside, remedy); err != nil {
			return nil, err
		}
	}
	if strays > 0 {
		r.note("files that are not images in a class's folder are passed over: %d of them", strays)
	}
	shape, err := r.chooseShape(survey)
	if err != nil {
		return nil, err
	}
	src := &source{layout: dataset.Layout{
		Shape: []int{shape.Channels, shape.Height, shape.Width}, Storage: dataset.Pixels, Classes: classes, Targets: 1,
	}}
	for split, examples := range survey.examples {
		if splits[split] != nil {
			src.splits[split] = rowStream{len(examples), func(emit func([]byte) error) error {
				return r.decodeAll(examples, shape, emit)
			}}
		}
	}
	return src, nil
}

func measureImage(f unpack.File) (picture.Shape, error) {
	file, err := f.Open()
	if err != nil {
		return picture.Shape{}, err
	}
	defer file.Close()
	shape, err := picture.Measure(file.Reader)
	if errors.Is(err, picture.ErrNotImage) {
		head, _ := file.Peek(512)
		what, _, _ := strings.Cut(resemblance(head, ""), ";")
		err = fmt.Errorf("the file is not a PNG or JPEG image: it looks like %s", what)
	}
	return shape, err
}

func decodeImage(dst []byte, shape picture.Shape, f unpack.File) error {
	file, err := f.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	return picture.Decode(dst, shape, file.Reader)
}

// unreadable handles an image that cannot be read. If skip_unreadable is set, it notes the image and returns nil.
// Otherwise it returns the error to show to the user.
func (r *reading) unreadable(f *unpack.File, cause error) error {
	if err := r.ctx.Err(); err != nil {
		return err
	} else if !r.Spec.GetSkipUnreadable() {
		return fmt.Errorf("%s: %w; convert or remove it, or set skip_unreadable", f.Name, cause)
	}
	r.note("%s is passed over: %v", f.Name, cause)
	return nil
}

func (r *reading) surveyImage(s *imageSurvey, split int, e example, files int) error {
	shape, err := measureImage(*e.file)
	if err != nil {
		s.unreadable = append(s.unreadable, *e.file)
		return r.unreadable(e.file, err)
	}
	e.pixels = int32(shape.Height * shape.Width)
	s.examples[split], s.channels = append(s.examples[split], e), max(s.channels, shape.Channels)
	size := [2]int{shape.Height, shape.Width}
	s.counts[size]++
	if s.counts[size] == 1 && len(s.counts) <= 2 {
		s.instances = append(s.instances, fmt.Sprintf("%s is %d x %d", e.file.Name, shape.Height, shape.Width))
	}
	s.total++
	return r.step("images found", int64(s.total), int64(files))
}

// chooseShape returns the shape in which images are stored: the size that the resize option gives, or else the size
// that more than half of the images have.
func (r *reading) chooseShape(s *imageSurvey) (picture.Shape, error) {
	shape, usual := picture.Shape{Channels: s.channels}, 0
	for size, n := range s.counts {
		if 2*n > s.total {
			shape.Height, shape.Width, usual = size[0], size[1], n
		}
	}
	shape = r.wantedShape(shape)
	switch {
	case s.total == 0:
		return shape, errors.New("none of its images can be read")
	case shape.Height == 0:
		return shape, fmt.Errorf("the images differ in size (%s); set resize to a height and a width, such as 224, 224",
			strings.Join(s.instances, ", and "))
	case shape.Bytes() > dataset.MaxRowValues:
		return shape, fmt.Errorf("an image of %d x %d x %d has more than %d values, which is the limit; "+
			"set resize to a smaller height and width, such as 224, 224",
			shape.Channels, shape.Height, shape.Width, dataset.MaxRowValues)
	case len(r.Spec.GetResize()) == 0 && usual < s.total:
		r.note("%d of %d images are resized to %d x %d, the size of the others; set resize to choose another",
			s.total-usual, s.total, shape.Height, shape.Width)
	}
	return shape, nil
}

// decodeAll decodes the images in parallel, and emits their rows in the order of examples.
func (r *reading) decodeAll(examples []example, shape picture.Shape, emit func([]byte) error) error {
	rowBytes, cpus := shape.Bytes()+4, runtime.GOMAXPROCS(0)
	most := max(min(batchBytes/rowBytes, batchImages*cpus), 1)
	rows, failures := make([]byte, most*rowBytes), make([]error, most)
	var damaged []unpack.File
	total := len(examples)
	for len(examples) > 0 {
		var decoders sync.WaitGroup
		n := 0
		for pixels := 0; n < min(most, len(examples)); n++ {
			pixels += int(examples[n].pixels)
			if n > 0 && pixels > batchPixels {
				break
			}
			e, row, failure := examples[n], rows[n*rowBytes:][:rowBytes], &failures[n]
			setFloat(row[shape.Bytes():], 0, float32(e.class))
			decoders.Go(func() { *failure = decodeImage(row, shape, *e.file) })
		}
		decoders.Wait()
		for i, err := range failures[:n] {
			if err != nil {
				damaged = append(damaged, *examples[i].file)
				err = r.unreadable(examples[i].file, err)
			} else {
				err = emit(rows[i*rowBytes:][:rowBytes])
			}
			if err != nil {
				return err
			}
		}
		examples = examples[n:]
	}
	return r.checkPassedOver(damaged, total-len(damaged), "since they are damaged", "get them again")
}
