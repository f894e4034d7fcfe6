import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the Flink SQL statements of each file, which end at semicolons, each to its end. It waits for a file to appear. */
public class RunSql {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        for (String key : new String[] {"jobmanager.bind-host", "taskmanager.bind-host", "taskmanager.host", "rest.bind-address"}) {
            settings.setString(key, "127.0.0.1");
        }
        settings.setString("table.local-time-zone", "UTC");
        settings.setString("parallelism.default", System.getProperty("parallelism", "1"));
        settings.setString("pipeline.object-reuse", System.getProperty("reuse", "false"));
        if (System.getProperty("checkpoints") != null) {
            settings.setString("execution.checkpointing.interval", System.getProperty("checkpoints"));
        }
        for (String file : arguments) {
            while (!Files.exists(Path.of(file))) {
                Thread.sleep(20);
            }
            TableEnvironment tables = TableEnvironment.create(settings);
            for (String statement : Files.readString(Path.of(file)).split(";")) {
                if (!statement.isBlank()) {
                    tables.executeSql(statement).await();
                }
            }
        }
        System.exit(0);
    }
}
