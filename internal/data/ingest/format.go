package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// A format is one kind of dataset.
type format struct {
	name    string // as the option has it
	noun    string
	options string // those that it takes, besides the ones that all do
	// claims reports whether the files' names are laid out as this format's. It is nil for
	// a format of single files, which are told apart by their content.
	claims func(files []unpack.File) bool
	open   func(r *reading, files []unpack.File) (*source, error)
}

var (
	tableFormat = &format{"table", "a table", "label label_kind missing ignore categorical delimiter decimal header skip_lines charset center unseen_classes", nil, (*reading).openTable}
	textFormat  = &format{"text", "plain text", "context charset", nil, (*reading).openText}
	formats     = []*format{
		{"idx", "IDX files", "label_kind resize channels unseen_classes", claimsIDX, (*reading).openIDX},
		{"cifar", "CIFAR files", "label resize channels unseen_classes", claimsCIFAR, (*reading).openCIFAR},
		{"npz", "NumPy arrays", "label_kind resize channels channels_last center unseen_classes", claimsArrays, (*reading).openArrays},
		{"images", "a folder of images", "resize channels skip_unreadable", claimsImages, (*reading).openImages},
		tableFormat,
		textFormat,
	}
)

// maxNesting is the limit on archives inside archives.
const maxNesting = 4

// detect returns the format, and the files to give it. It looks inside an archive that is
// all there is to read.
func (r *reading) detect(files []unpack.File) (_ *format, _ []unpack.File, err error) {
	wanted := r.Spec.File != nil
	for range maxNesting + 1 {
		if chosen := choose(files, r.Spec.GetFile()); wanted && len(chosen) > 0 {
			files, wanted = chosen, false
			r.lone = len(chosen) == 1 && strings.EqualFold(path.Base(chosen[0].Name), path.Base(r.Spec.GetFile()))
		}
		if f, err := r.claimant(files); !wanted && (f != nil || err != nil) {
			return f, files, err
		}
		loose := withoutDocuments(files)
		var head []byte
		if len(loose) == 1 {
			if head, err = loose[0].Head(); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", loose[0].Name, err)
			}
		}
		if !unpack.IsArchive(head) && wanted {
			return nil, nil, fmt.Errorf("file is %q, and the source has no such file or folder; it holds %s", r.Spec.GetFile(), listFiles(files))
		} else if !unpack.IsArchive(head) {
			f, err := r.detectLoose(loose)
			if err == nil {
				lost := filter(files, isLeftOutData)
				err = r.checkPassedOver(lost, len(loose), "beside "+listFiles(loose), "set file to the one to read")
			}
			return f, loose, err
		} else if files, err = loose[0].Entries(); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", loose[0].Name, err)
		}
		r.lone = false
	}
	return nil, nil, fmt.Errorf("it has archives more than %d deep, which is the limit; unpack it", maxNesting)
}

// claimant returns the format that the names of the files show, if any.
func (r *reading) claimant(files []unpack.File) (found *format, err error) {
	for _, f := range formats {
		if f.claims == nil || r.Spec.Format != nil && r.Spec.GetFormat() != f.name || !f.claims(files) {
			continue
		} else if found != nil {
			return nil, fmt.Errorf("it holds both %s and %s; set format to %s or %s", found.noun, f.noun, found.name, f.name)
		}
		found = f
	}
	return found, nil
}

// choose returns what the option file names. Folders around it need not be spelled out.
func choose(files []unpack.File, name string) []unpack.File {
	name = "/" + strings.Trim(norm.NFC.String(path.Clean(name)), "/") + "/"
	for _, matches := range []func(whole, part string) bool{strings.HasPrefix, strings.Contains} {
		if chosen := filter(files, func(f unpack.File) bool { return matches("/"+f.Name+"/", name) }); len(chosen) > 0 {
			return chosen
		}
	}
	return nil
}

func filter(files []unpack.File, keep func(unpack.File) bool) (kept []unpack.File) {
	for _, f := range files {
		if keep(f) {
			kept = append(kept, f)
		}
	}
	return kept
}

var documentName = regexp.MustCompile(`^(readme|licen[cs]e|copying|citation|changelog|index$|_success$|sha\d+sums|md5sums|(sample|gender)_?submission\.)|\.(md|rst|names|pdf|html?|py|ipynb|ya?ml|json|sha256|md5|png|jpe?g)$`)

// withoutDocuments leaves out what comes with a dataset, unless that is all there is.
func withoutDocuments(files []unpack.File) []unpack.File {
	if rest := filter(files, func(f unpack.File) bool { return !documentName.MatchString(f.Base()) }); len(rest) > 0 {
		return rest
	}
	return files
}

func listFiles(files []unpack.File) string {
	var names []string
	for _, f := range files {
		names = append(names, f.Name)
	}
	return cmp.Or(table.List(names), "no files")
}

var splitsByWord = map[string]dataset.Split{
	"train": dataset.Train, "training": dataset.Train,
	"val": dataset.Validation, "valid": dataset.Validation, "validation": dataset.Validation, "dev": dataset.Validation,
	"test": dataset.Test, "testing": dataset.Test, "t10k": dataset.Test,
}

// partName matches one of the files into which Spark, Arrow and Hugging Face cut a table.
var partName = regexp.MustCompile(`\d+-of-\d+|^part[-.]\d+`)

// bySplit sorts tables or texts by the words in their names. A lone file is for training,
// whatever it is called.
func bySplit(files []unpack.File) (splits [dataset.Test + 1][]unpack.File, err error) {
	for _, f := range files {
		split := dataset.Train
		for _, word := range strings.FieldsFunc(strings.ToLower(f.Name), func(r rune) bool { return r < 'a' || r > 'z' }) {
			if s, ok := splitsByWord[word]; ok && len(files) > 1 {
				split = s // the last word counts, since folders come first
			}
		}
		splits[split] = append(splits[split], f)
	}
	for _, group := range splits {
		if len(splits[dataset.Train]) == 0 || len(group) > 1 && slices.ContainsFunc(group, func(f unpack.File) bool { return !partName.MatchString(f.Base()) }) {
			return splits, fmt.Errorf("it holds %s; set file to the one to read, or keep one table or text each for train, val and test, with that word in its name (%s)", listFiles(files), otherSources)
		}
	}
	return splits, nil
}

const otherSources = "a source may also be an .npz file, IDX or CIFAR files, or a folder of images for each class"

// detectLoose tells a table from a text, and both from what is neither.
func (r *reading) detectLoose(files []unpack.File) (*format, error) {
	forced := r.Spec.GetFormat()
	switch {
	case forced != "" && forced != tableFormat.name && forced != textFormat.name:
		return nil, fmt.Errorf("format is %s, and the source is not laid out so; it holds %s", forced, listFiles(files))
	case len(files) == 0:
		return nil, errors.New("it holds no table or text; " + otherSources)
	case !slices.ContainsFunc(files, func(f unpack.File) bool { return !hasImageName(f) }):
		return nil, errors.New("images need a folder for each class, and at least two classes, as in photos/cat/1.png and photos/dog/2.png")
	case slices.ContainsFunc(files, func(f unpack.File) bool {
		return strings.HasSuffix(f.Name, "xl/workbook.xml") || f.Name == "content.xml"
	}):
		return nil, errors.New("it is a spreadsheet; save it as CSV")
	case slices.ContainsFunc(files, func(f unpack.File) bool { return f.Ext() == ".npy" }):
		return nil, fmt.Errorf("it holds %s, and arrays must be named x_train and y_train; save them with np.savez(file, x_train=x, y_train=y)", listFiles(files))
	case slices.ContainsFunc(files, func(f unpack.File) bool { return f.Base() == "batches.meta" || f.Base() == "meta" }):
		return nil, errors.New("it looks like CIFAR's Python version, whose pickles are never loaded; download the binary version")
	}
	splits, err := bySplit(files)
	if err != nil {
		return nil, err
	} else if forced == textFormat.name {
		return textFormat, nil
	}
	for _, f := range files {
		if head, err := f.Head(); err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		} else if what := resemblance(head); what != "text" && !table.IsParquet(head) {
			return nil, fmt.Errorf("%s is not a table or a text: it looks like %s", f.Name, what)
		}
	}
	return r.tableOrText(splits[dataset.Train][0])
}

func (r *reading) tableOrText(f unpack.File) (*format, error) {
	head, err := f.Head()
	switch {
	case err != nil:
		return nil, err
	case r.Spec.Format != nil, table.IsParquet(head), slices.Contains([]string{".csv", ".tsv", ".tab"}, f.Ext()):
		return tableFormat, nil
	case r.Spec.Label != nil, r.Spec.Delimiter != nil, r.Spec.Header != nil, r.Spec.SkipLines != nil:
		return tableFormat, nil
	case r.Context != 0, r.Spec.Context != nil:
		return textFormat, nil
	}
	switch verdict, err := table.Judge(f, r.Spec); {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	case verdict == table.Unsure:
		return nil, fmt.Errorf("%s could be a table of words, or plain text; set format to table or text", f.Name)
	case verdict == table.Tabular:
		return tableFormat, nil
	}
	return textFormat, nil
}
