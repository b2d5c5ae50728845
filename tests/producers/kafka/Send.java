import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Arguments: a broker, a topic, and a file with a key on each line. */
public class Send {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", arguments[0]);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(config, text, text)) {
            for (String key : Files.readAllLines(Path.of(arguments[2]), StandardCharsets.UTF_8)) {
                producer.send(new ProducerRecord<>(arguments[1], key, ""));
            }
        }
    }
}
