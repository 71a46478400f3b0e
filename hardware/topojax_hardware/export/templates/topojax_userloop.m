function [C, timingfile, trialholder] = topojax_userloop(MLConfig, TrialRecord, key, display_of)
% Picks a block's next trial, whatever the menu says of order. Load c01_userloop.m, not this.
% TrialRecord.User.due ranks the trials: the smallest runs next, and Inf never.
% display_of gives a trial's row in the conditions file.

persistent rows columns displays
timingfile = 'topojax_trial.m';
trialholder = '';
folder = MLConfig.MLPath.ExperimentDirectory;

if ~isfield(TrialRecord.User, 'block')
    block = jsondecode(fileread(fullfile(folder, [key '.json'])));
    require_near('refresh_hz', MLConfig.Screen.RefreshRate, block.timing);
    require_near('pixels_per_degree', MLConfig.PixelsPerDegree(1), block.timing);
    topojax_check_armed(MLConfig, block);
    answer = inputdlg('Condition that the stimulator is armed for', key);
    if isempty(answer) || ~strcmp(strtrim(answer{1}), block.condition)
        error('%s is not for that condition. Disarm, and follow RUN.txt.', key);
    end
    rows = lines_of(fullfile(folder, [key '.csv']));
    columns = rows{1};
    rows = rows(2:end);
    displays = lines_of(fullfile(folder, [key '_conditions.txt']));
    TrialRecord.User.block = block;
    TrialRecord.User.log = '';
end
block = TrialRecord.User.block;

% Trials in which a mouse stands in for the eye must not count as done.
log_file = fullfile(folder, 'logs', block.log);
if TrialRecord.SimulationMode
    log_file = fullfile(folder, 'rehearsal', block.log);
end
if ~strcmp(TrialRecord.User.log, log_file)
    TrialRecord.User.due = resume(log_file, columns, rows, block);
    TrialRecord.User.log = log_file;
end

[due, index] = min(TrialRecord.User.due);
if isinf(due)
    error('%s has every trial. Disarm the stimulator before the next block.', log_file);
end
trial = cell2struct(strsplit(rows{index}, ','), strsplit(columns, ','), 2);
trial.row = rows{index};
trial.index = index;
TrialRecord.User.trial = trial;

condition = display_of(trial);
cells = strsplit(displays{condition + 1}, char(9));
C = cells(6:end);
TrialRecord.NextCondition = condition;
end

function due = resume(log_file, columns, rows, block)
header = [columns sprintf(',%s', block.outcomes{:})];
if ~exist(log_file, 'file')
    [~, ~] = mkdir(fileparts(log_file));
    file = fopen(log_file, 'w');
    fprintf(file, '%s\n', header);
    fclose(file);
end
[logged, ended] = lines_of(log_file);
if isempty(logged) || ~strcmp(logged{1}, header)
    error('%s was edited. Restore it, or move it away.', log_file);
elseif ~ended
    error('%s was cut short. Delete its last line in a text editor.', log_file);
end
aborted = strcmp(strsplit(header, ','), 'aborted');
[~, indices] = ismember(regexprep(logged(2:end), ',.*', ''), regexprep(rows, ',.*', ''));
showings = zeros(1, numel(rows));
done = false(1, numel(rows));
for k = find(indices)
    cells = regexp(logged{k + 1}, ',', 'split');
    showings(indices(k)) = showings(indices(k)) + 1;
    done(indices(k)) = done(indices(k)) || strcmp(cells{aborted}, '0');
end
due = (1:numel(rows)) + showings * block.requeue_after;
due(done | showings >= block.max_showings) = Inf;
end

function [found, ended] = lines_of(file)
content = fileread(file);
found = regexp(content, '[^\r\n]+', 'match');
ended = ~isempty(content) && content(end) == char(10);
end

function require_near(name, value, timing)
if abs(value / timing.(name) - 1) > 0.02
    error('MonkeyLogic has %s = %g, and the rig file says %g.', name, value, timing.(name));
end
end
