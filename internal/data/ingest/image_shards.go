package ingest

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/parquet-go"
	parquetformat "github.com/parquet-go/parquet-go/format"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// openImageShards reads the images in the Parquet files that detection has opened. It streams each file three times:
// for its labels, for its images' headers, and for their pixels.
func (r *reading) openImageShards(files []unpack.File) (*source, error) {
	splits, err := r.shardsBySplit(files)
	if err != nil {
		return nil, err
	}
	first := splits[dataset.Train][0]
	if err := r.settleShardLabels(first); err != nil {
		return nil, err
	}
	all := labelSurvey{file: first.name, column: first.names[first.label]}
	all.isText = first.column(first.label).Type().Kind() == parquet.ByteArray
	var surveys [dataset.Test + 1]labelSurvey
	var set imageSet
	for split, shards := range splits {
		lacking, err := r.surveyShards(shards, &surveys[split])
		switch {
		case err != nil:
			return nil, err
		case len(shards) == 0:
			continue
		case split != int(dataset.Train) && r.isHidden(&surveys[split], &surveys[dataset.Train]):
			r.noteUnlabelled(shards[0].name)
			splits[split] = nil
			continue
		case surveys[split].rows == 0:
			return nil, fmt.Errorf("no row of %s has a label, so there is nothing to learn from it", shards[0].name)
		case lacking.count > 0 && r.Spec.Missing == nil:
			return nil, fmt.Errorf("%s has no label; set missing to drop to leave out such rows", lacking.first)
		case lacking.count > 0:
			r.note("rows that have no label are left out: %s", &lacking)
		}
		if read := int64(surveys[split].rows + lacking.count); read < rowsOf(shards) {
			r.noteCut(dataset.Split(split))
		}
		if _, err := r.surveyShards(shards, &all); err != nil {
			return nil, err
		}
	}
	scheme := namedClasses(first.classes)
	if first.classes == nil {
		scheme, err = r.chooseScheme(&all)
		if err != nil {
			return nil, err
		}
	}
	set.classes, set.count = scheme.classes, all.rows
	for split, shards := range splits {
		if len(shards) > 0 {
			set.splits[split] = func(visit func(example) error) error {
				return r.eachShardExample(shards, scheme, visit)
			}
		}
	}
	src, err := r.readImages(set)
	if err == nil && first.hasOtherImages {
		src.layout.ImageColumn = first.imageName()
	}
	return src, err
}

func rowsOf(shards []*imageShard) (rows int64) {
	for _, s := range shards {
		rows += s.file.NumRows()
	}
	return rows
}

// shardNumber matches the part of a shard's name that numbers it, and captures the number of shards if it is given.
var shardNumber = regexp.MustCompile(`\d+(?:-of-(\d+))?.*$`)

// shardsBySplit assigns the shards to the splits that their paths name, and accounts for the source's other files.
func (r *reading) shardsBySplit(files []unpack.File) (splits [dataset.Test + 1][]*imageShard, _ error) {
	var shardFiles []unpack.File
	for _, s := range r.imageShards {
		shardFiles = append(shardFiles, unpack.File{Name: s.name})
	}
	root := commonFolder(shardFiles)
	series := func(s *imageShard) string {
		return path.Dir(s.name) + shardNumber.ReplaceAllString(path.Base(s.name), "")
	}
	isOneSeries := !slices.ContainsFunc(r.imageShards, func(s *imageShard) bool {
		return series(s) != series(r.imageShards[0])
	})
	for _, s := range r.imageShards {
		split, isNamed := splitOfPath(strings.TrimPrefix(s.name, root))
		switch {
		case isOneSeries:
			split = dataset.Train
		case !isNamed && isForPredicting(strings.TrimPrefix(s.name, root)):
			r.noteUnlabelled(s.name)
			continue
		case !isNamed && r.Spec.GetPartial():
			r.note("%s is for no split, and is passed over", s.name)
			continue
		}
		if len(splits[split]) > 0 && series(s) != series(splits[split][0]) {
			return splits, fmt.Errorf("%s and %s do not look like parts of one %s split; set file to the file or "+
				"folder to read, or set partial to read only files with train, val or test in their names",
				splits[split][0].name, s.name, split)
		}
		splits[split] = append(splits[split], s)
	}
	if len(splits[dataset.Train]) == 0 {
		return splits, fmt.Errorf("the source holds %s, and none is named train; set file to the one to train on",
			listFiles(shardFiles))
	}
	for _, shards := range splits {
		if err := r.checkShardCount(shards); err != nil {
			return splits, err
		}
	}
	others := filter(files, func(f unpack.File) bool {
		return len(files) > 1 && f.Ext() != ".parquet" && (hasImageName(f) || !documentName.MatchString(f.Base()))
	})
	if len(others) > 0 {
		r.note("files that are not Parquet files are passed over: %s", listFiles(others))
	}
	return splits, r.checkPassedOver(others, len(shardFiles), "beside the Parquet files", "move them away")
}

// checkShardCount returns an error if the names of a split's shards say that there should be more of them.
func (r *reading) checkShardCount(shards []*imageShard) error {
	if len(shards) == 0 || r.lone || r.Spec.GetPartial() {
		return nil
	}
	words := shardNumber.FindStringSubmatch(path.Base(shards[0].name))
	if words == nil {
		return nil
	} else if total, err := strconv.Atoi(words[1]); err == nil && total > len(shards) {
		return fmt.Errorf("%s is one of %d shards, and the source has only %d of them; "+
			"download the others, or set partial to read only what is there", shards[0].name, total, len(shards))
	}
	return nil
}

// canLabel reports whether a column's values can be read as labels: text, booleans or plain numbers.
func canLabel(c *parquet.Column) bool {
	if !isScalar(c) || c.Type().Kind() == parquet.Int96 || c.Type().Kind() == parquet.FixedLenByteArray {
		return false
	} else if c.Type().LogicalType() == nil {
		return true
	}
	switch c.Type().LogicalType().Value.(type) {
	case *parquetformat.StringType, *parquetformat.EnumType, *parquetformat.IntType, *parquetformat.NullType:
		return true
	}
	return false
}

// settleShardLabels chooses the label's column in the first training shard, and finds that column in every shard.
func (r *reading) settleShardLabels(first *imageShard) error {
	var candidates, declared []int
	for i, name := range first.names {
		if c := first.column(i); canLabel(c) && !first.holdsImages(c) && !strings.HasPrefix(name, "__index_level_") {
			candidates = append(candidates, i)
			if first.declaredClasses(i) != nil {
				declared = append(declared, i)
			}
		}
	}
	label := namedAsLabel(first.names, candidates)
	switch {
	case len(candidates) == 0:
		return fmt.Errorf("%s has no column with one label for each image; its columns are %s",
			first.name, table.List(first.names))
	case r.Spec.Label != nil:
		label = first.find(r.Spec.GetLabel())
	case label < 0 && len(declared) == 1:
		label = declared[0]
	case label < 0 && len(first.names) == 2:
		label = candidates[0]
	}
	if !slices.Contains(candidates, label) {
		return askForColumn(first.name, "is to be predicted", "label", first.names, candidates)
	}
	r.noteLabelColumn(first.name, first.names[label])
	for _, s := range r.imageShards {
		s.label = slices.Index(s.names, first.names[label])
		if s.label >= 0 && !canLabel(s.column(s.label)) {
			s.label = -1
		}
		if s.label >= 0 && s.column(s.label).Type().Kind() != parquet.ByteArray && r.Spec.GetLabelKind() != "real" {
			s.classes = s.declaredClasses(s.label)
		}
	}
	return r.refuseOtherClasses(first)
}

// refuseOtherClasses returns an error if the shards name their classes differently, or one name stands for two classes.
// A shard that declares no names takes those of the first.
func (r *reading) refuseOtherClasses(first *imageShard) error {
	for _, s := range r.imageShards {
		if s.classes != nil && !slices.Equal(s.classes, first.classes) {
			return fmt.Errorf("%s and %s name different classes, so they are not one dataset; "+
				"set file to the one to read", first.name, s.name)
		}
	}
	classes, seen := slices.Clone(first.classes), map[string]bool{}
	for i, name := range classes { // ImageNet has two classes named crane, and each needs a name of its own.
		if seen[name] {
			classes[i] = fmt.Sprintf("%s (%d)", name, i)
		}
		seen[name] = true
	}
	for _, s := range r.imageShards {
		s.classes = classes
	}
	return nil
}

// A shardLabels reads the labels of one shard as text. A number for which the shard declares a name becomes that name.
type shardLabels struct {
	shard  *imageShard
	values *columnReader // nil if the shard has no labels
	row    int64
}

func (s *imageShard) labels() *shardLabels {
	if s.label < 0 {
		return &shardLabels{shard: s}
	}
	return &shardLabels{shard: s, values: s.readColumn(s.column(s.label))}
}

// next returns the next row's label, which is empty if the row has none.
func (l *shardLabels) next() (string, error) {
	l.row++
	if l.values == nil {
		return "", nil
	}
	text, err := l.values.nextText()
	switch class, notNumber := strconv.Atoi(text); {
	case err != nil:
		return "", fmt.Errorf("%s: %w", l.shard.place(l.row-1), err)
	case l.shard.classes == nil:
		return table.Tidy(text), nil
	case text == "" || class == -1: // Hugging Face writes -1 for a row without a label.
		return "", nil
	case notNumber != nil || class < 0 || class >= len(l.shard.classes):
		return "", fmt.Errorf("%s has the label %.40q, and the file names only %d classes; save it again",
			l.shard.place(l.row-1), text, len(l.shard.classes))
	default:
		return l.shard.classes[class], nil
	}
}

func (l *shardLabels) close() {
	if l.values != nil {
		l.values.close()
	}
}

// isPastCut reports whether the option max_rows leaves out the row that has this many rows before it in its split.
func (r *reading) isPastCut(rows int) bool {
	return r.Spec.MaxRows != nil && rows >= int(r.Spec.GetMaxRows())
}

// surveyShards adds the labels of a split's shards to a survey, and counts the rows that have none.
func (r *reading) surveyShards(shards []*imageShard, survey *labelSurvey) (lacking tally, err error) {
	rows := 0
	for _, s := range shards {
		labels := s.labels()
		for ; labels.row < s.file.NumRows() && !r.isPastCut(rows) && err == nil; rows++ {
			var label string
			label, err = labels.next()
			if r.lacksLabel(label) {
				lacking.add(s.place(labels.row - 1))
			} else {
				r.surveyLabel(survey, label)
			}
			err = errors.Join(err, r.step("labels read", int64(rows), 0))
		}
		labels.close()
	}
	return lacking, err
}

// eachShardExample calls visit with each labelled image of a split's shards.
func (r *reading) eachShardExample(shards []*imageShard, scheme labelScheme, visit func(example) error) error {
	rows := 0
	for _, s := range shards {
		labels := s.labels()
		err := s.eachImage(r.files, func(image unpack.File, _ string) error {
			label, err := labels.next()
			if err == nil && !r.lacksLabel(label) {
				err = visit(example{image, scheme.value(label)})
			}
			rows++
			if err == nil && r.isPastCut(rows) {
				return errEnoughRows
			}
			return err
		})
		labels.close()
		if errors.Is(err, errEnoughRows) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
