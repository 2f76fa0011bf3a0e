import java.nio.file.Files;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;

/**
 * Takes statements that make tables, divided by semicolons, and then queries. Runs each query into a blackhole on a cluster of
 * its own in this process, and prints the seconds from when its job was running.
 */
public class Flink {
    static final String SETTINGS = """
        execution.runtime-mode STREAMING
        pipeline.object-reuse true
        state.backend.type hashmap
        restart-strategy.type none
        table.local-time-zone UTC
        table.exec.mini-batch.enabled true
        table.exec.mini-batch.allow-latency 2s
        table.exec.mini-batch.size 50000
        taskmanager.memory.managed.size 512m
        taskmanager.memory.network.min 128m
        taskmanager.memory.network.max 128m
        execution.checkpointing.interval 60s
        execution.checkpointing.min-pause 60s
        execution.checkpointing.checkpoints-after-tasks-finish.enabled false
        rest.address 127.0.0.1
        rest.bind-address 127.0.0.1
        jobmanager.rpc.address 127.0.0.1
        jobmanager.bind-host 127.0.0.1
        taskmanager.host 127.0.0.1
        taskmanager.bind-host 127.0.0.1""";

    public static void main(String[] arguments) throws Exception {
        var settings = new Configuration();
        SETTINGS.lines().map(line -> line.split(" ")).forEach(words -> settings.setString(words[0], words[1]));
        settings.setString("parallelism.default", "" + Runtime.getRuntime().availableProcessors());
        settings.setString("execution.checkpointing.dir", Files.createTempDirectory("checkpoints").toUri().toString());
        for (var query : Arrays.asList(arguments).subList(1, arguments.length)) {
            var session = TableEnvironment.create(settings);
            Arrays.stream(arguments[0].split(";")).forEach(session::executeSql);
            System.gc();
            var blackhole = TableDescriptor.forConnector("blackhole").build();
            var job = session.sqlQuery(query).executeInsert(blackhole).getJobClient().orElseThrow();
            while (job.getJobStatus().get().compareTo(JobStatus.RUNNING) < 0) {
                Thread.sleep(1);
            }
            var started = Instant.now();
            job.getJobExecutionResult().get();
            System.out.println("seconds " + Duration.between(started, Instant.now()).toNanos() / 1e9);
        }
    }
}
