import com.sun.jna.Function;
import com.sun.jna.Native;
import com.sun.jna.NativeLibrary;
import com.sun.jna.Pointer;
import com.sun.jna.ptr.IntByReference;
import com.sun.jna.ptr.LongByReference;
import com.sun.jna.ptr.PointerByReference;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/**
 * Scores single rows with a model from `tnt export --to onnx`, through ONNX Runtime's C library and JNA.
 *
 * <p>It serves models whose columns are numbers, dates and categories. Threads may share one scorer. To try it:
 *
 * <pre>java -Djna.encoding=UTF-8 -cp jna.jar OnnxScorer.java libonnxruntime.so model.onnx rows.tsv</pre>
 */
public final class OnnxScorer implements AutoCloseable {
    /** The places of the functions in the struct `OrtApi` of onnxruntime_c_api.h, which only ever grows at its end. */
    private enum Api {
        GetErrorMessage(2), CreateEnv(3), CreateSessionFromArray(8), Run(9), CreateSessionOptions(10),
        SetIntraOpNumThreads(24), SessionGetInputCount(30), SessionGetInputTypeInfo(33), SessionGetInputName(36),
        SessionGetOutputName(37), CreateTensorAsOrtValue(48), GetTensorMutableData(51), FillStringTensor(52),
        CastTypeInfoToTensorInfo(55), GetTensorElementType(60), GetTensorShapeElementCount(64),
        GetTensorTypeAndShape(65), AllocatorFree(76), GetAllocatorWithDefaultOptions(78), ReleaseEnv(92),
        ReleaseStatus(93), ReleaseSession(95), ReleaseValue(96), ReleaseTypeInfo(98),
        ReleaseTensorTypeAndShapeInfo(99), ReleaseSessionOptions(100);

        final int place;

        Api(int place) {
            this.place = place;
        }
    }

    private static final int API_VERSION = 17, LOG_WARNINGS = 2, STRING = 8, DOUBLE = 11;

    private final Pointer functions, allocator, environment, session;
    private final String[] inputs, output;
    private final boolean[] isCategory;

    public OnnxScorer(Path library, Path model) throws IOException {
        Function base = NativeLibrary.getInstance(library.toAbsolutePath().toString()).getFunction("OrtGetApiBase");
        Function getApi = Function.getFunction(base.invokePointer(new Object[0]).getPointer(0));
        functions = getApi.invokePointer(new Object[] {API_VERSION});
        allocator = get(Api.GetAllocatorWithDefaultOptions);
        environment = get(Api.CreateEnv, LOG_WARNINGS, "tnt");

        Pointer options = get(Api.CreateSessionOptions);
        call(Api.SetIntraOpNumThreads, options, 1); // One row is too little work to share.
        byte[] content = Files.readAllBytes(model);
        session = get(Api.CreateSessionFromArray, environment, content, (long) content.length, options);
        release(Api.ReleaseSessionOptions, options);

        LongByReference count = new LongByReference();
        call(Api.SessionGetInputCount, session, count);
        inputs = new String[(int) count.getValue()];
        isCategory = new boolean[inputs.length];
        for (int i = 0; i < inputs.length; i++) {
            inputs[i] = name(Api.SessionGetInputName, i);
            Pointer about = get(Api.SessionGetInputTypeInfo, session, (long) i);
            IntByReference type = new IntByReference();
            call(Api.GetTensorElementType, get(Api.CastTypeInfoToTensorInfo, about), type);
            isCategory[i] = type.getValue() == STRING;
            release(Api.ReleaseTypeInfo, about);
        }
        output = new String[] {name(Api.SessionGetOutputName, 0)};
    }

    /** What `model.predict` gives for one row. An empty cell is missing, and a date is in seconds since 1970. */
    public double[] predict(Map<String, String> row) {
        Pointer[] cells = new Pointer[inputs.length], result = new Pointer[1];
        try {
            for (int i = 0; i < inputs.length; i++) {
                String cell = row.get(inputs[i]);
                if (cell == null) {
                    throw new IllegalArgumentException("The row lacks the column " + inputs[i] + ".");
                }
                int type = isCategory[i] ? STRING : DOUBLE;
                cells[i] = get(Api.CreateTensorAsOrtValue, allocator, new long[] {1}, 1L, type);
                if (isCategory[i]) {
                    call(Api.FillStringTensor, cells[i], new String[] {cell}, 1L);
                } else {
                    double number = cell.isEmpty() ? Double.NaN : Double.parseDouble(cell);
                    get(Api.GetTensorMutableData, cells[i]).setDouble(0, number);
                }
            }
            call(Api.Run, session, null, inputs, cells, (long) inputs.length, output, 1L, result);
            Pointer shape = get(Api.GetTensorTypeAndShape, result[0]);
            LongByReference count = new LongByReference();
            call(Api.GetTensorShapeElementCount, shape, count);
            release(Api.ReleaseTensorTypeAndShapeInfo, shape);
            return get(Api.GetTensorMutableData, result[0]).getDoubleArray(0, (int) count.getValue());
        } finally {
            release(Api.ReleaseValue, cells);
            release(Api.ReleaseValue, result);
        }
    }

    @Override
    public void close() {
        release(Api.ReleaseSession, session);
        release(Api.ReleaseEnv, environment);
    }

    private Function function(Api name) {
        return Function.getFunction(functions.getPointer((long) name.place * Native.POINTER_SIZE));
    }

    private void call(Api name, Object... arguments) {
        Pointer status = function(name).invokePointer(arguments);
        if (status != null) {
            String message = function(Api.GetErrorMessage).invokeString(new Object[] {status}, false);
            release(Api.ReleaseStatus, status);
            throw new IllegalStateException(message);
        }
    }

    /** For the functions that hand back a pointer through their last argument. */
    private Pointer get(Api name, Object... arguments) {
        PointerByReference found = new PointerByReference();
        Object[] all = Arrays.copyOf(arguments, arguments.length + 1);
        all[arguments.length] = found;
        call(name, all);
        return found.getValue();
    }

    private void release(Api name, Pointer... pointers) {
        for (Pointer each : pointers) {
            if (each != null) {
                function(name).invokeVoid(new Object[] {each});
            }
        }
    }

    private String name(Api of, long place) {
        Pointer text = get(of, session, place, allocator);
        String name = text.getString(0);
        call(Api.AllocatorFree, allocator, text);
        return name;
    }

    /** Prints the predictions for a file with tabs and a header, and then the median time that a row took. */
    public static void main(String[] arguments) throws IOException {
        List<String> lines = Files.readAllLines(Path.of(arguments[2]));
        String[] names = lines.get(0).split("\t", -1);
        List<Long> nanoseconds = new ArrayList<>();
        try (OnnxScorer scorer = new OnnxScorer(Path.of(arguments[0]), Path.of(arguments[1]))) {
            for (String line : lines.subList(1, lines.size())) {
                String[] cells = line.split("\t", -1);
                Map<String, String> row = new HashMap<>();
                for (int i = 0; i < names.length; i++) {
                    row.put(names[i], cells[i]);
                }
                long started = System.nanoTime();
                double[] predicted = scorer.predict(row);
                nanoseconds.add(System.nanoTime() - started);
                System.out.println(Arrays.stream(predicted).mapToObj(Double::toString).collect(Collectors.joining("\t")));
            }
        }
        nanoseconds.sort(null);
        System.err.println("Median microseconds: " + nanoseconds.get(nanoseconds.size() / 2) / 1000);
    }
}
