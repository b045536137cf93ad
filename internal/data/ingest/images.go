package ingest

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/assay/assay/internal/data/ingest/picture"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// Images are decoded in parallel, one batch at a time. A batch ends when it reaches batchPixels source pixels,
// batchBytes of files or of decoded rows, or batchImages images for each CPU.
const (
	batchPixels = 16 << 20
	batchBytes  = 16 << 20
	batchImages = 16
)

// labelFileOptions lists the options that say how a file of labels is read. imageOptions lists all the options of image
// files, whether they are labelled by their folders or by a file.
const (
	labelFileOptions = "image label missing delimiter decimal quotes header skip_lines charset sheet"
	imageOptions     = "resize channels skip_unreadable unseen_classes label_kind label_file " + labelFileOptions
)

// These formats hold images, and are recognised by the content of a file and not by names.
var (
	labelledImagesFormat = &format{
		noun: "images with a file of labels", open: (*reading).openImages, options: imageOptions,
	}
	imageShardsFormat = &format{
		noun: "images in Parquet files", open: (*reading).openImageShards,
		options: "resize channels skip_unreadable unseen_classes label_kind image label missing",
	}
)

// imagesByContent returns the format of a source that has images in Parquet files, or a file that labels its images.
// It returns nil for any other source. The options ignore and categorical show that a table is meant.
func (r *reading) imagesByContent(files []unpack.File) (_ *format, err error) {
	if r.Spec.Format != nil && r.Spec.GetFormat() != "images" || len(r.Spec.Ignore)+len(r.Spec.Categorical) > 0 {
		return nil, nil
	}
	r.imageShards, err = openImageShards(files, r.Spec.Image)
	if err != nil || len(r.imageShards) > 0 {
		return imageShardsFormat, err
	}
	loose := withoutDocuments(files)
	mayBeArchive := len(loose) == 1 && !slices.Contains(tableExtensions, loose[0].Ext())
	hasImages := slices.ContainsFunc(files, hasImageName)
	if mayBeArchive || !hasImages && (r.Spec.LabelFile == nil || slices.ContainsFunc(files, unpack.HasArchiveName)) {
		return nil, nil // Any images are still in archives, which detection opens next.
	}
	a, err := r.openAlbum(files)
	if err != nil || len(a.labelFiles) == 0 {
		return nil, err
	}
	r.album = a
	return labelledImagesFormat, nil
}

// expandImageArchives returns the files of a source whose images are in archives beside other files, such as train.zip
// beside train.csv, as if those archives were unpacked. It returns nil for any other source.
func (r *reading) expandImageArchives(files []unpack.File) ([]unpack.File, error) {
	if len(withoutDocuments(files)) < 2 {
		return nil, nil
	}
	expanded, err := r.files.Expand(files)
	if err != nil || len(filter(expanded, hasImageName)) <= len(filter(files, hasImageName)) {
		return nil, err
	}
	return expanded, nil
}

// An example is an image file with its label, which is the number of a class or a real value.
type example struct {
	file  unpack.File
	label float32
}

// An exampleStream calls visit with each example of a split. It gives the same examples each time that it is called.
type exampleStream func(visit func(example) error) error

// An imageSet is the labelled images of a source, in any layout.
type imageSet struct {
	classes []string                        // nil for real labels
	splits  [dataset.Test + 1]exampleStream // nil for a split that the source lacks
	count   int                             // the number of examples in all splits
}

// An imageSurvey collects what the headers of all images say, before any row is made.
type imageSurvey struct {
	pixels     [dataset.Test + 1][]int32 // the number of pixels in each example, or 0 if it cannot be read
	readable   [dataset.Test + 1]int
	counts     map[[2]int]int // the number of images of each height and width
	instances  []string       // one example of each of the first two sizes, for an error message
	channels   int
	total      int
	span       picture.Span // the samples of the 16-bit images
	paged      tally        // the files that hold more than one image
	unreadable []unpack.File
}

// A tally counts files or rows, and remembers the name of the first for a message.
type tally struct {
	count int
	first string
}

func (t *tally) add(name string) {
	if t.count == 0 {
		t.first = name
	}
	t.count++
}

func (t *tally) String() string { return fmt.Sprintf("%d of them, such as %s", t.count, t.first) }

// readImages surveys a set of images, and returns it as a source of rows.
func (r *reading) readImages(set imageSet) (*source, error) {
	survey := &imageSurvey{counts: map[[2]int]int{}, span: picture.NoSpan}
	for split, each := range set.splits {
		if each == nil {
			continue
		} else if err := each(func(e example) error { return r.surveyImage(survey, split, e, set.count) }); err != nil {
			return nil, err
		}
	}
	beside := fmt.Sprintf("beside %d images", survey.total)
	if err := r.checkPassedOver(survey.unreadable, survey.total, beside, "convert them to PNG"); err != nil {
		return nil, err
	}
	shape, err := r.chooseShape(survey)
	if err != nil {
		return nil, err
	}
	levels := survey.span.Levels()
	if r.model != nil {
		levels = r.model.Levels
	} else if levels != nil {
		r.note("the samples of the 16-bit images lie from %d to %d, so %d is read as black and %d as white",
			survey.span.Low, survey.span.High, levels[0], levels[1])
	}
	if survey.paged.count > 0 {
		r.note("only the first image is read from files of several frames or pages: %s", &survey.paged)
	}
	src := &source{layout: dataset.Layout{
		Shape: []int{shape.Channels, shape.Height, shape.Width}, Storage: dataset.Pixels, Classes: set.classes,
		Targets: 1, Levels: levels,
	}}
	for split, each := range set.splits {
		if each != nil {
			src.splits[split] = rowStream{survey.readable[split], func(emit func([]byte) error) error {
				return r.decodeAll(each, survey.pixels[split], shape, levels, emit)
			}}
		}
	}
	return src, nil
}

func measureImage(f unpack.File) (picture.Header, error) {
	file, err := f.Open()
	if err != nil {
		return picture.Header{}, err
	}
	defer file.Close()
	header, err := picture.Measure(file.Reader)
	if errors.Is(err, picture.ErrNotImage) {
		head, _ := file.Peek(512)
		what, _, _ := strings.Cut(resemblance(head, ""), ";")
		err = fmt.Errorf("the file is not a %s image: it looks like %s", picture.Readable, what)
	}
	return header, err
}

func decodeImage(dst []byte, shape picture.Shape, levels picture.Levels, f unpack.File) error {
	file, err := f.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	return picture.Decode(dst, shape, levels, file.Reader)
}

// includeSamples widens a span to the samples of a 16-bit image.
func includeSamples(span *picture.Span, f unpack.File) error {
	file, err := f.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	return span.Include(file.Reader)
}

// imageRemedy returns the advice to append to the error for an image, unless that error has advice of its own.
func imageRemedy(cause error) string {
	if errors.As(cause, new(picture.VariantError)) {
		return ""
	}
	return "; replace or remove it"
}

// unreadable handles an image that cannot be read. If skip_unreadable is set, it notes the image and returns nil.
// Otherwise it returns the error to show to the user.
func (r *reading) unreadable(name string, cause error) error {
	if err := r.ctx.Err(); err != nil {
		return err
	} else if !r.Spec.GetSkipUnreadable() {
		return fmt.Errorf("%s: %w%s, or set skip_unreadable", name, cause, imageRemedy(cause))
	}
	r.note("%s is passed over: %v", name, cause)
	return nil
}

func (r *reading) surveyImage(s *imageSurvey, split int, e example, count int) error {
	header, err := measureImage(e.file)
	if err == nil && header.Deep && !s.span.IsWide() {
		err = includeSamples(&s.span, e.file)
	}
	if err != nil {
		s.unreadable, s.pixels[split] = append(s.unreadable, unpack.File{Name: e.file.Name}), append(s.pixels[split], 0)
		return r.unreadable(e.file.Name, err)
	}
	if header.HasPages {
		s.paged.add(e.file.Name)
	}
	s.pixels[split] = append(s.pixels[split], int32(header.Height*header.Width))
	s.channels = max(s.channels, header.Channels)
	size := [2]int{header.Height, header.Width}
	s.counts[size]++
	if s.counts[size] == 1 && len(s.counts) <= 2 {
		s.instances = append(s.instances, fmt.Sprintf("%s is %d x %d", e.file.Name, header.Height, header.Width))
	}
	s.readable[split]++
	s.total++
	return r.step("images found", int64(s.total), int64(count))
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

// decodeAll decodes a split's images in parallel, and emits their rows in order. pixels is the survey's list for the
// split.
func (r *reading) decodeAll(each exampleStream, pixels []int32, shape picture.Shape, levels picture.Levels,
	emit func([]byte) error) error {
	rowBytes := shape.Bytes() + 4
	most := max(min(batchBytes/rowBytes, batchImages*runtime.GOMAXPROCS(0)), 1)
	rows, failures := make([]byte, most*rowBytes), make([]error, most)
	var (
		batch                 []example
		heldPixels, heldBytes int64
		damaged               []unpack.File
		decoded               int
	)
	flush := func() error {
		var decoders sync.WaitGroup
		for i, e := range batch {
			row := rows[i*rowBytes:][:rowBytes]
			setFloat(row[shape.Bytes():], 0, e.label)
			decoders.Go(func() { failures[i] = decodeImage(row, shape, levels, e.file) })
		}
		decoders.Wait()
		for i, err := range failures[:len(batch)] {
			if err != nil {
				damaged = append(damaged, unpack.File{Name: batch[i].file.Name})
				err = r.unreadable(batch[i].file.Name, err)
			} else {
				decoded++
				err = emit(rows[i*rowBytes:][:rowBytes])
			}
			if err != nil {
				return err
			}
		}
		batch, heldPixels, heldBytes = batch[:0], 0, 0
		return nil
	}
	err := each(func(e example) (err error) {
		if len(pixels) == 0 {
			return fmt.Errorf("%s changed while it was being read; try again", e.file.Name)
		}
		size := int64(pixels[0])
		pixels = pixels[1:]
		if size == 0 {
			return nil
		} else if len(batch) == most || heldPixels+size > batchPixels || heldBytes+e.file.Size() > batchBytes {
			err = flush()
		}
		batch, heldPixels, heldBytes = append(batch, e), heldPixels+size, heldBytes+e.file.Size()
		return err
	})
	if err != nil {
		return err
	} else if err := flush(); err != nil {
		return err
	}
	return r.checkPassedOver(damaged, decoded, "since they are damaged", "get them again")
}
