import java.io.BufferedReader;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.SequenceFile.Writer;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;
import org.apache.mahout.classifier.naivebayes.training.TrainNaiveBayesJob;
import org.apache.mahout.vectorizer.SparseVectorsFromSequenceFiles;

/** `convert LOCAL.tsv FOLDER` writes the SequenceFile that Mahout wants; `train FOLDER` is what is timed. */
public class MahoutPeer {
    public static void main(String[] args) throws Exception {
        if (args[0].equals("convert")) {
            convert(args[1], args[2] + "/documents/all");
            return;
        }
        String folder = args[1];
        run(new SparseVectorsFromSequenceFiles(), "-i", folder + "/documents", "-o", folder + "/vectors", "-wt", "tf");
        run(new TrainNaiveBayesJob(), "-i", folder + "/vectors/tf-vectors", "-o", folder + "/model",
            "-li", folder + "/labels", "--tempDir", folder + "/temp");
    }

    private static void run(Tool tool, String... args) throws Exception {
        if (ToolRunner.run(new Configuration(), tool, args) != 0) {
            System.exit(1);
        }
    }

    private static void convert(String source, String target) throws Exception {
        try (BufferedReader lines = Files.newBufferedReader(Paths.get(source));
             Writer writer = SequenceFile.createWriter(new Configuration(), Writer.file(new Path(target)),
                 Writer.keyClass(Text.class), Writer.valueClass(Text.class))) {
            int number = 0;
            for (String line; (line = lines.readLine()) != null; number++) {
                String[] fields = line.split("\t", 2);
                writer.append(new Text("/" + fields[0] + "/" + number), new Text(fields[1]));
            }
        }
    }
}
